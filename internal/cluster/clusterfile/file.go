// Package clusterfile reads cluster.yaml, which describes a whole cluster, and makes each node's
// machine config from it.
//
// Every mistake in the file is reported with its line, and all at once. It reads only files and
// the output of the commands that the file names, and contacts no node. The same file and secrets always give
// the same configs.
package clusterfile

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"go.yaml.in/yaml/v4"

	"github.com/tholepin/thole/internal/backup"
	"github.com/tholepin/thole/internal/cluster/addon"
	"github.com/tholepin/thole/internal/cluster/sshinstall"
	"github.com/tholepin/thole/internal/config"
)

// File is a cluster file whose patches and configs have been read.
type File struct {
	Path, Name, Endpoint string
	// KubernetesVersion has no leading "v". It is empty if every node has a whole config that says.
	KubernetesVersion string
	// TholeVersion is empty if the nodes keep the Thole that they have.
	TholeVersion string
	Nodes        []Node
	Install      Install
	// Backups is nil if the snapshots stay on the control planes.
	Backups *backup.Target

	addons addon.Choices

	// VersionLine and the other lines are for messages.
	VersionLine, installLine, addonsLine int

	secrets, backupKeys source
	saveCommand         []string
	// patches are those of all nodes, and rolePatches those of one role.
	patches     []patch
	rolePatches map[machine.Type][]patch
}

// Node is one entry of the file's nodes.
type Node struct {
	Address netip.Addr
	Role    machine.Type
	// SSH is empty for a host that has Thole.
	SSH  sshinstall.Host
	Line int

	whole     *config.Config
	wholePath string
	patches   []patch
}

type patch struct {
	text []byte
	line int
}

// Beside returns the path of a file that is named relative to the cluster file.
func (f *File) Beside(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(filepath.Dir(f.Path), name)
}

// Mistakes are what is wrong with a cluster file.
type Mistakes struct {
	Path     string
	Findings config.Findings
}

func (m Mistakes) Error() string {
	var lines []string
	for _, finding := range m.Findings {
		lines = append(lines, finding.String())
	}
	if len(lines) == 1 {
		return m.Path + ": " + lines[0]
	}
	return fmt.Sprintf("%s has %d mistakes:\n  %s", m.Path, len(lines), strings.Join(lines, "\n  "))
}

// Load reads a cluster file, and the patches and configs that it names.
func Load(path string) (*File, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the cluster file: %w; name it with --file, or get one for a running cluster from 'thole import'", err)
	}
	root, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	r := reader{file: &File{Path: path, rolePatches: map[machine.Type][]patch{}}}
	r.readFile(root)
	if r.findings != nil {
		slices.SortStableFunc(r.findings, func(a, b config.Finding) int { return a.Line - b.Line })
		return nil, Mistakes{Path: path, Findings: r.findings}
	}
	return r.file, nil
}

var errEmpty = errors.New("it is empty; a cluster file has at least name, endpoint, kubernetesVersion and nodes")

func parse(data []byte) (*yaml.Node, error) {
	text, err := config.Normalize(data)
	if err != nil {
		return nil, err
	}
	roots, err := config.ParseYAML(text)
	switch {
	case err != nil:
		return nil, err
	case len(roots) == 0:
		return nil, errEmpty
	case len(roots) > 1:
		return nil, config.SyntaxError{Line: roots[1].Line, Message: "it must be one YAML document, and a second starts here"}
	}
	return roots[0], config.CheckSpaces(text)
}

// reader fills a File, and collects its mistakes.
type reader struct {
	file     *File
	findings config.Findings
}

func (r *reader) refuse(field string, at *yaml.Node, format string, args ...any) {
	r.findings.Add(config.Finding{Refusal: true, Field: field, Line: at.Line, Message: fmt.Sprintf(format, args...)})
}

var (
	namePattern    = regexp.MustCompile(`^[A-Za-z0-9][\w.-]*$`)
	versionPattern = regexp.MustCompile(`^1\.\d+\.\d+(-[0-9A-Za-z.-]+)?$`)
	releasePattern = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z.+-]{0,100}$`)
	sshPattern     = regexp.MustCompile(`^[^\s-]\S*$`)
)

func (r *reader) readFile(root *yaml.Node) {
	f := r.file
	f.secrets.path = "secrets.yaml"
	given := r.mapping("", root, keys{
		"name": func(field string, value *yaml.Node) {
			f.Name = r.matching(field, value, namePattern, "letters, digits, dots and dashes")
		},
		"endpoint": func(field string, value *yaml.Node) {
			f.Endpoint = r.text(field, value)
			if parsed, err := url.Parse(f.Endpoint); err != nil || parsed.Scheme != "https" || parsed.Hostname() == "" {
				r.refuse(field, value, "must be the URL of the Kubernetes API, such as https://192.0.2.100:6443")
			}
		},
		"kubernetesVersion": func(field string, value *yaml.Node) {
			f.KubernetesVersion, f.VersionLine = strings.TrimPrefix(r.text(field, value), "v"), value.Line
			if !versionPattern.MatchString(f.KubernetesVersion) {
				r.refuse(field, value, "must be a version with three numbers, such as 1.34.3")
			}
		},
		"tholeVersion": func(field string, value *yaml.Node) {
			f.TholeVersion = r.matching(field, value, releasePattern, "a version as 'thole version' prints it, such as v1.2.0")
		},
		"secrets": func(field string, value *yaml.Node) { f.secrets = source{path: r.text(field, value), line: value.Line} },
		"secretsCommand": func(field string, value *yaml.Node) {
			f.secrets = source{command: r.command(field, value), line: value.Line}
		},
		"secretsSaveCommand": func(field string, value *yaml.Node) { f.saveCommand = r.command(field, value) },
		"install":            func(field string, value *yaml.Node) { f.installLine = value.Line; r.readInstall(field, value) },
		"backups":            r.readBackups,
		"addons":             r.readAddons,
		"patches":            func(field string, value *yaml.Node) { f.patches = r.patches(field, value) },
		"controlPlanePatches": func(field string, value *yaml.Node) {
			f.rolePatches[machine.TypeControlPlane] = r.patches(field, value)
		},
		"workerPatches": func(field string, value *yaml.Node) { f.rolePatches[machine.TypeWorker] = r.patches(field, value) },
		"nodes":         func(field string, value *yaml.Node) { r.list(field, value, r.readNode) },
	})
	if given == nil {
		return
	}

	required := []string{"name", "endpoint", "nodes"}
	// Thole's default version changes with Thole, and must not upgrade a cluster.
	if slices.ContainsFunc(f.Nodes, func(n Node) bool { return n.whole == nil }) {
		required = append(required, "kubernetesVersion")
	}
	r.require("", root, given, required...)
	if given["secrets"] != nil && given["secretsCommand"] != nil {
		r.refuse("secretsCommand", given["secretsCommand"], "a cluster has one source of secrets; remove this or secrets, on line %d", given["secrets"].Line)
	}
	if given["secretsSaveCommand"] != nil && given["secretsCommand"] == nil {
		r.refuse("secretsSaveCommand", given["secretsSaveCommand"], "needs secretsCommand, to read what it has saved")
	}
	if err := f.addons.Check(f.addresses()...); err != nil {
		r.refuse("addons", given["addons"], "%v", err)
	}
	// A node whose role could not be read has its own mistake.
	if given["nodes"] != nil && !slices.ContainsFunc(f.Nodes, func(n Node) bool { return n.Role != machine.TypeWorker }) {
		r.refuse("nodes", given["nodes"], "has no control plane; give one node 'role: controlplane'")
	}
}

func (r *reader) readNode(path string, entry *yaml.Node) {
	node := Node{Line: entry.Line}
	given := r.mapping(path, entry, keys{
		"address": func(field string, value *yaml.Node) {
			addr, err := netip.ParseAddr(r.text(field, value))
			node.Address = addr.Unmap()
			if at := slices.IndexFunc(r.file.Nodes, func(other Node) bool { return other.Address == node.Address }); err != nil || addr.IsUnspecified() || addr.Zone() != "" {
				r.refuse(field, value, "%q is not a host's IP address; give it without port or prefix length", value.Value)
			} else if at >= 0 {
				r.refuse(field, value, "%s is already the node on line %d", addr, r.file.Nodes[at].Line)
			}
		},
		"role": func(field string, value *yaml.Node) {
			if node.Role = map[string]machine.Type{"controlplane": machine.TypeControlPlane, "worker": machine.TypeWorker}[value.Value]; node.Role == machine.TypeUnknown {
				r.refuse(field, value, "must be controlplane or worker")
			}
		},
		"config": func(field string, value *yaml.Node) {
			node.whole, node.wholePath = r.wholeConfig(field, value), r.file.Beside(value.Value)
		},
		"ssh": func(field string, value *yaml.Node) {
			node.SSH = sshinstall.Host(r.matching(field, value, sshPattern, "a destination of ssh, such as admin@192.0.2.11 or ssh://admin@192.0.2.11:2222; options go in ~/.ssh/config"))
			if at := slices.IndexFunc(r.file.Nodes, func(other Node) bool { return other.SSH == node.SSH }); at >= 0 {
				r.refuse(field, value, "%s is already the host of the node on line %d", node.SSH, r.file.Nodes[at].Line)
			}
		},
		"patches": func(field string, value *yaml.Node) { node.patches = r.patches(field, value) },
	})
	if given == nil {
		return
	}
	r.require(path, entry, given, "address")
	if given["config"] == nil {
		r.require(path, entry, given, "role")
	}
	if node.whole != nil {
		role := roleOf(node.whole.Model)
		if node.Role != machine.TypeUnknown && node.Role != role {
			r.refuse(path+".role", given["role"], "is %s, and the config is that of a %s", node.Role, role)
		}
		node.Role = role
	}
	r.file.Nodes = append(r.file.Nodes, node)
}

func roleOf(model *config.Model) machine.Type {
	if model.ControlPlane != nil {
		return machine.TypeControlPlane
	}
	return machine.TypeWorker
}

func (r *reader) readNamed(field string, name *yaml.Node) ([]byte, bool) {
	text, err := os.ReadFile(r.file.Beside(r.text(field, name)))
	if err != nil {
		r.refuse(field, name, "%v; paths are relative to this file", err)
	}
	return text, err == nil
}

func (r *reader) wholeConfig(field string, name *yaml.Node) *config.Config {
	text, found := r.readNamed(field, name)
	if !found {
		return nil
	}
	source, err := config.Unwrap(text)
	if err == nil {
		cfg, findings := config.Load(source.Text)
		if cfg != nil {
			// A patch may yet mend what is refused.
			return cfg
		}
		err = findings.Err()
	}
	r.refuse(field, name, "%s: %v", name.Value, err)
	return nil
}

// patches reads a list whose items are paths, or patches written in place.
func (r *reader) patches(path string, list *yaml.Node) []patch {
	var all []patch
	r.list(path, list, func(field string, item *yaml.Node) {
		text, where, found := []byte(nil), "", true
		switch {
		case item.Kind == yaml.MappingNode:
			text = config.InPlace(item)
		case item.Kind == yaml.ScalarNode && !strings.Contains(item.Value, "\n"):
			text, found = r.readNamed(field, item)
			where = item.Value + ": "
		default:
			r.refuse(field, item, "a patch is the path of a file, or a mapping such as {machine: {nodeLabels: {rack: a}}}")
			return
		}
		if _, err := config.LoadPatch(text); found && err != nil {
			if refused, ok := errors.AsType[config.Refused](err); ok && where == "" {
				err = config.Refused(config.Findings(refused).WithoutLines())
			}
			r.refuse(field, item, "%s%v", where, err)
		}
		all = append(all, patch{text: text, line: item.Line})
	})
	return all
}
