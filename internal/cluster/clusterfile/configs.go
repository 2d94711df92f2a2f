package clusterfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"

	"github.com/tholepin/thole/internal/config"
)

// SecretsPath returns the path of the secrets file, or "" if a command gives the secrets.
func (f *File) SecretsPath() string {
	if f.secretsCommand != nil {
		return ""
	}
	return f.Beside(f.secretsPath)
}

// Secrets returns the cluster's secrets, or nil if there are none yet. A command for them runs
// in the file's folder, and can ask for a passphrase on stdin and stderr.
func (f *File) Secrets(ctx context.Context, stdin io.Reader, stderr io.Writer) (*config.Secrets, error) {
	var (
		text   []byte
		err    error
		source = f.SecretsPath()
	)
	if f.secretsCommand == nil {
		if text, err = os.ReadFile(source); errors.Is(err, fs.ErrNotExist) {
			return f.secretsOfWholeConfig()
		}
	} else {
		command := exec.CommandContext(ctx, f.secretsCommand[0], f.secretsCommand[1:]...)
		command.Dir, command.Stdin, command.Stderr = filepath.Dir(f.Path), stdin, stderr
		source = "the output of " + f.secretsCommand[0]
		text, err = command.Output()
	}
	var secrets *config.Secrets
	if err == nil {
		secrets, err = config.ParseSecrets(text)
	}
	if err != nil {
		return nil, f.Mistake(f.SecretsLine, "read the secrets from %s: %v", source, err)
	}
	return secrets, nil
}

// secretsOfWholeConfig serves a file that has no secrets of its own, but a control plane's whole config.
func (f *File) secretsOfWholeConfig() (*config.Secrets, error) {
	for _, node := range f.Nodes {
		if node.whole != nil && node.Role == machine.TypeControlPlane {
			secrets, err := node.whole.Secrets()
			if err != nil {
				return nil, f.Mistake(node.Line, "take the cluster's secrets from this config: %v", err)
			}
			return secrets, nil
		}
	}
	return nil, nil
}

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
	for _, patch := range slices.Concat(f.patches, f.rolePatches[node.Role], node.patches) {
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
