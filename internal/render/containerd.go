package render

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/pelletier/go-toml/v2"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/release"
)

const (
	containerdConfigFile = paths.RuntimeConfig + "/containerd.toml"
	baseSpecFile         = paths.RuntimeConfig + "/base-spec.json"
	trustedRootsDir      = paths.RuntimeConfig + "/roots"
)

// Runtime is what the host has for the container runtime.
type Runtime struct {
	Containerd, Shim, Runc string
	// NVIDIA is the host's nvidia-container-runtime, if it has one.
	NVIDIA string
	// CNIPlugins is the folder with the plugins of the built-in pod network.
	CNIPlugins string
	// DropIns are the host's own; the config's replace those of the same name.
	DropIns []config.File
	// DefaultSpec is the OCI spec that containerd gives a container.
	DefaultSpec specs.Spec
}

// table is a section of a TOML file. containerd's own types for its config would
// bring the whole daemon into the agent.
type table = map[string]any

// Containerd renders the container runtime. It writes only to Thole's own paths, so
// that it can run beside Docker's.
func (n Node) Containerd(runtime Runtime) (Service, config.Findings) {
	var findings config.Findings
	pluginDirs := []string{paths.CNIPlugins}
	if runtime.CNIPlugins != paths.CNIPlugins {
		pluginDirs = append(pluginDirs, runtime.CNIPlugins)
	}
	handlers := table{"runc": n.handler(runtime.Shim, runtime.Runc)}
	if runtime.NVIDIA != "" {
		handlers["nvidia"] = n.handler(runtime.Shim, runtime.NVIDIA)
	}
	service := Service{Args: []string{"--config=" + containerdConfigFile}, Env: n.ServiceEnv(), Files: hostspec.FileSet{Files: n.RegistryHosts()}}
	add := func(path string, content []byte) {
		service.Files.Files = append(service.Files.Files, hostspec.File{Path: path, Content: content})
	}
	if len(n.Runtime.BaseSpec) > 0 {
		add(baseSpecFile, baseSpec(runtime.DefaultSpec, n.Runtime.BaseSpec, &findings))
	}
	if len(n.TrustedRoots) > 0 {
		// Go reads these folders as well as the host's file of roots.
		service.Env = append(service.Env, "SSL_CERT_DIR=/etc/ssl/certs:/etc/pki/tls/certs:"+trustedRootsDir)
		add(trustedRootsDir+"/roots.crt", []byte(strings.Join(n.TrustedRoots, "\n")))
	}

	// The first folder that has a registry, or a default, decides. So the config's settings win.
	registryHosts := RegistryHostsDir
	if n.Host.OtherRuntime == "" {
		registryHosts += ":" + paths.UsualRegistryHosts
	}

	settings := table{
		"version": 3,
		"root":    paths.ContainerdRoot,
		"state":   paths.ContainerdState,
		"imports": []string{},
		// The opt plugin would create /opt/containerd.
		"disabled_plugins": []string{"io.containerd.internal.v1.opt"},
		"grpc":             table{"address": paths.ContainerdSocket},
		"ttrpc":            table{"address": paths.ContainerdSocket + ".ttrpc"},
		"plugins": table{
			"io.containerd.nri.v1.nri": table{"socket_path": paths.NRISocket},
			"io.containerd.cri.v1.images": table{
				"pinned_images": table{"sandbox": release.PauseImage},
				"registry":      table{"config_path": registryHosts, "configs": n.registryLogins()},
				// The default, containerd's transfer service, does not read the logins above.
				"use_local_image_pull": true,
				// Without this, a power cut can leave empty files in an image that counts as pulled.
				"image_pull_with_sync_fs": true,
			},
			"io.containerd.cri.v1.runtime": table{
				"restrict_oom_score_adj":     !n.Host.CanLowerOOMScore,
				"disable_apparmor":           !n.Host.AppArmor,
				"disable_hugetlb_controller": !n.Host.HugeTLB,
				"cni":                        table{"bin_dirs": pluginDirs, "conf_dir": paths.CNIConfig, "use_internal_loopback": true},
				"containerd":                 table{"runtimes": handlers},
				"enable_cdi":                 true,
				"cdi_spec_dirs":              []string{"/etc/cdi", "/var/run/cdi"},
			},
		},
	}
	for _, dropIn := range dropIns(runtime.DropIns, n.Runtime.DropIns) {
		mergeDropIn(settings, dropIn, &findings)
	}
	add(containerdConfigFile, toTOML(settings))
	return service, findings
}

// handler returns a runtime handler, which a RuntimeClass can name, for a runc-compatible program.
func (n Node) handler(shim, program string) table {
	handler := table{
		"runtime_type": "io.containerd.runc.v2",
		"runtime_path": shim,
		"options":      table{"BinaryName": program, "Root": paths.Run + "/runc", "SystemdCgroup": n.Host.Systemd},
	}
	if len(n.Runtime.BaseSpec) > 0 {
		handler["base_runtime_spec"] = baseSpecFile
	}
	return handler
}

func baseSpec(defaults specs.Spec, overrides config.Object, findings *config.Findings) []byte {
	var spec specs.Spec
	if err := errors.Join(Decode(defaults, &spec), Decode(overrides, &spec)); err != nil {
		findings.Refuse("machine.baseRuntimeSpecOverrides", "%v", err)
	}
	text, _ := json.Marshal(spec) // It has just come from JSON.
	return text
}

func dropIns(hosts, configs []config.File) []config.File {
	all := slices.Concat(configs, hosts)
	slices.SortStableFunc(all, func(a, b config.File) int { return strings.Compare(a.Path, b.Path) })
	return slices.CompactFunc(all, func(a, b config.File) bool { return a.Path == b.Path })
}

func mergeDropIn(settings table, dropIn config.File, findings *config.Findings) {
	field := cmp.Or(dropIn.Field, dropIn.Path)
	var part table
	if err := toml.Unmarshal([]byte(dropIn.Content), &part); err != nil {
		line := 0
		if problem, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ = problem.Position()
		}
		// The parser's message can quote a password.
		findings.Refuse(field, "%s is not valid TOML near its line %d, or sets a key twice", dropIn.Path, line)
		return
	}
	// Drop-ins that were written for an older containerd start with its version.
	delete(part, "version")
	for _, key := range []string{"root", "state", "grpc", "ttrpc"} {
		if _, set := part[key]; set {
			findings.Refuse(field, "%s sets %q, which Thole must choose itself", dropIn.Path, key)
			delete(part, key)
		}
	}
	if plugins, _ := part["plugins"].(table); plugins["io.containerd.grpc.v1.cri"] != nil {
		findings.Warn(field, "containerd 2 reads most settings of io.containerd.grpc.v1.cri from io.containerd.cri.v1.runtime and io.containerd.cri.v1.images")
	}
	mergeTables(settings, part)
}

func mergeTables(into, from table) {
	for key, value := range from {
		inner, isTable := value.(table)
		if existing, wasTable := into[key].(table); isTable && wasTable {
			mergeTables(existing, inner)
		} else {
			into[key] = value
		}
	}
}

func toTOML(settings table) []byte {
	text, err := toml.Marshal(settings)
	if err != nil {
		panic(fmt.Errorf("encode TOML: %w", err))
	}
	return text
}
