package clusterfile

import (
	"fmt"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"sigs.k8s.io/yaml"

	"github.com/tholepin/thole/internal/backup"
	"github.com/tholepin/thole/internal/cluster/addon"
	"github.com/tholepin/thole/internal/config"
)

// Mistake returns an error about one line of the file.
func (f *File) Mistake(line int, format string, args ...any) error {
	return Mistakes{Path: f.Path, Findings: config.Findings{{Refusal: true, Line: line, Message: fmt.Sprintf(format, args...)}}}
}

// Config returns a node's machine config: its whole config at the file's Kubernetes version, or a
// generated one, with the patches for all nodes, for its role and for itself, in that order.
// The config has been decoded, but may yet be refused.
func (f *File) Config(node Node, secrets *config.Secrets) (*config.Config, error) {
	text, err := f.unpatched(node, secrets)
	if err != nil {
		return nil, f.Mistake(node.Line, "make the config of %s: %v", node.Address, err)
	}
	for _, patch := range slices.Concat(f.backupPatches(node), f.addonPatches(node), f.patches, f.rolePatches[node.Role], node.patches) {
		if text, err = config.Patch(text, patch.text); err != nil {
			return nil, f.Mistake(patch.line, "apply this patch to %s: %v", node.Address, err)
		}
	}
	switch cfg, findings := config.Load(text); {
	case cfg == nil:
		return nil, f.Mistake(node.Line, "with its patches, the config of %s cannot be read: %v", node.Address, findings.WithoutLines().Err())
	case roleOf(cfg.Model) != node.Role:
		return nil, f.Mistake(node.Line, "a patch sets machine.type of %s; set the node's role instead", node.Address)
	case !secrets.Owns(cfg.Model):
		return nil, f.Mistake(node.Line, "the config of %s is of another cluster than the secrets: it does not accept their Talos CA", node.Address)
	default:
		return cfg, nil
	}
}

// backupPatches gives a control plane the Secret that names the storage.
func (f *File) backupPatches(node Node) (patches []patch) {
	if f.Backups == nil || node.Role != machine.TypeControlPlane {
		return nil
	}
	add := func(key, value string) {
		text, _ := yaml.Marshal(config.Object{"cluster": config.Object{"inlineManifests": []config.Object{{"name": backup.SecretName, key: value}}}}) // Texts always encode.
		patches = append(patches, patch{text: text, line: f.backupKeys.line})
	}
	if node.hasManifest(backup.SecretName) {
		add("$patch", "delete")
	}
	secret, _ := yaml.Marshal(f.Backups.Secret()) // A Secret always encodes.
	add("contents", string(secret))
	return patches
}

func (f *File) addonPatches(node Node) []patch {
	present := slices.DeleteFunc(slices.Clone(f.addons), func(choice addon.Choice) bool { return !node.hasManifest(choice.ManifestName()) })
	target := addon.Target{Worker: node.Role != machine.TypeControlPlane, KubeletDocument: node.whole != nil && node.whole.HasKubeletDocument()}
	return []patch{{text: present.RemovalPatch(), line: f.addonsLine}, {text: f.addons.Patch(target), line: f.addonsLine}}
}

// hasManifest reports whether a node's whole config has an inline manifest, as one that was
// imported from a running cluster has those of this file.
func (n Node) hasManifest(name string) bool {
	return n.whole != nil && n.whole.Model.ControlPlane != nil &&
		slices.ContainsFunc(n.whole.Model.ControlPlane.Manifests, func(m config.Manifest) bool { return m.Name == name })
}

func (f *File) unpatched(node Node, secrets *config.Secrets) ([]byte, error) {
	switch {
	case node.whole == nil:
		return secrets.Generate(config.Generation{
			ClusterName: f.Name, Endpoint: f.Endpoint, KubernetesVersion: f.KubernetesVersion, Type: node.Role, Address: node.Address.String(),
		})
	case node.whole.Model.Cluster.Name != "" && node.whole.Model.Cluster.Name != f.Name:
		return nil, fmt.Errorf("it is of the cluster %q, and this file of %q", node.whole.Model.Cluster.Name, f.Name)
	case f.KubernetesVersion == "":
		return node.whole.Text, nil
	default:
		return node.whole.WithKubernetes(f.KubernetesVersion)
	}
}
