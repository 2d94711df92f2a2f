package apply

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/tholepin/thole/internal/cluster/member"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/kube"
)

// importedNode is a node of a running cluster.
type importedNode struct {
	object  kube.Node
	address netip.Addr
	config  *config.Config
	err     error
}

// Import writes the cluster file of a running cluster, with its secrets and each node's whole
// config beside it. It replaces no file, and returns the paths that it has written.
func Import(ctx context.Context, credentials member.Credentials, endpoints []netip.Addr, path string) ([]string, error) {
	var servers member.Cluster
	for _, endpoint := range endpoints {
		servers = append(servers, member.Node{Address: endpoint, Credentials: credentials})
	}
	objects, err := servers.Nodes(ctx)
	if err != nil {
		return nil, fmt.Errorf("find the cluster's nodes: %w", err)
	}
	var nodes []*importedNode
	for _, object := range objects {
		nodes = append(nodes, &importedNode{object: object})
	}
	inParallel(nodes, func(n *importedNode) { n.read(ctx, credentials) })
	for _, n := range nodes {
		if n.err != nil {
			err = errors.Join(err, fmt.Errorf("read the config of %s: %w", member.Printable(n.object.Name), n.err))
		}
	}
	if err != nil {
		return nil, err
	}
	contents, err := importedFiles(nodes, filepath.Base(path))
	if err != nil {
		return nil, err
	}
	return writeAllNew(filepath.Dir(path), contents)
}

// read tries each of the Node's addresses: an apply must reach the node itself.
func (n *importedNode) read(ctx context.Context, credentials member.Credentials) {
	n.err = errors.New("its Node has no address")
	for _, n.address = range n.object.Addresses {
		observed := member.Node{Address: n.address, Credentials: credentials}.Observe(ctx)
		if observed.Reach != member.Configured {
			n.err = cmp.Or(observed.Problem, errors.New("it has none; delete its Node"))
			continue
		}
		var findings config.Findings
		if n.config, findings = config.LoadStored(observed.Config); n.config == nil {
			n.err = findings.Err()
		} else {
			n.err = nil
		}
		return
	}
}

// importedFiles returns the content of each file, by its path relative to the cluster file.
func importedFiles(nodes []*importedNode, name string) (map[string][]byte, error) {
	isWorker := func(n *importedNode) int { return map[bool]int{true: 1}[n.config.Model.ControlPlane == nil] }
	slices.SortFunc(nodes, func(a, b *importedNode) int { return cmp.Or(isWorker(a)-isWorker(b), a.address.Compare(b.address)) })
	if len(nodes) == 0 || isWorker(nodes[0]) == 1 {
		return nil, errors.New("no control plane has a Kubernetes Node; write the cluster file by hand")
	}
	first := nodes[0].config
	secrets, err := first.Secrets()
	if err != nil {
		return nil, fmt.Errorf("take the secrets from %s: %w", nodes[0].address, err)
	}

	type entry struct {
		Address string `yaml:"address"`
		Config  string `yaml:"config"`
	}
	file := struct {
		Name              string  `yaml:"name"`
		Endpoint          string  `yaml:"endpoint"`
		KubernetesVersion string  `yaml:"kubernetesVersion,omitempty"`
		Secrets           string  `yaml:"secrets"`
		Nodes             []entry `yaml:"nodes"`
	}{
		Name: first.Model.Cluster.Name, Endpoint: first.Model.Cluster.Endpoint.URL, Secrets: "secrets.yaml",
		KubernetesVersion: strings.TrimPrefix(config.ImageTag(first.Model.ControlPlane.APIServer.Image), "v"),
	}
	contents := map[string][]byte{}
	for _, n := range nodes {
		// Kubernetes allows no slash in a Node's name.
		path := "nodes/" + filepath.Base(n.object.Name) + ".yaml"
		file.Nodes, contents[path] = append(file.Nodes, entry{Address: n.address.String(), Config: path}), n.config.Text
		// A version that some config does not name would be a change.
		if text, err := n.config.WithKubernetes(file.KubernetesVersion); err != nil || !bytes.Equal(text, n.config.Text) {
			file.KubernetesVersion = ""
		}
	}
	if contents[file.Secrets], err = secrets.Bytes(); err == nil {
		contents[name], err = yaml.Marshal(file)
	}
	return contents, err
}

// writeAllNew writes nothing if any of the files exists.
func writeAllNew(dir string, contents map[string][]byte) (paths []string, err error) {
	names := slices.Sorted(maps.Keys(contents))
	for _, name := range names {
		if paths = append(paths, filepath.Join(dir, name)); files.Exists(paths[len(paths)-1]) {
			return nil, fmt.Errorf("%s exists; move it, or name a file in another folder with --file", paths[len(paths)-1])
		}
	}
	for i, path := range paths {
		if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), writeNew(path, contents[names[i]])); err != nil {
			return nil, err
		}
	}
	return paths, nil
}
