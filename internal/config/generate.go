package config

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/siderolabs/crypto/x509"
	talos "github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/encoder"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"go.yaml.in/yaml/v4"
)

// generatedForm is the form of generated configs: the oldest, which every talosctl can read.
var generatedForm = talos.TalosVersion1_12

// backdated is the clock by which certificates are issued. A node whose own clock is a little
// behind would refuse one that begins now.
type backdated struct{}

func (backdated) Now() time.Time { return time.Now().Add(-time.Hour) }

// Secrets are a cluster's CAs, keys and tokens, as "talosctl gen secrets" writes them.
type Secrets struct {
	bundle *secrets.Bundle
	next   nextCAs
}

// secretsFile is the text of Secrets.
type secretsFile struct {
	secrets.Bundle `yaml:",inline"`
	Next           nextCAs `yaml:"nextCerts,omitempty"`
}

// NewSecrets makes the secrets of a new cluster.
func NewSecrets() (*Secrets, error) {
	bundle, err := secrets.NewBundle(backdated{}, generatedForm)
	return &Secrets{bundle: bundle}, err
}

// ParseSecrets reads what "talosctl gen secrets" writes. Its errors quote nothing of the text.
func ParseSecrets(data []byte) (*Secrets, error) {
	text, err := Normalize(data)
	if err != nil {
		return nil, err
	}
	roots, err := ParseYAML(text)
	switch {
	case err != nil:
		return nil, err
	case len(roots) == 1 && valueAt(roots[0], "sops") != nil:
		return nil, errors.New("it is encrypted with SOPS; read it with 'secretsCommand: [sops, -d, FILE]'")
	}
	file := secretsFile{Bundle: secrets.Bundle{Clock: backdated{}}}
	if len(roots) != 1 || roots[0].Decode(&file) != nil {
		return nil, errors.New("it is not what 'talosctl gen secrets' writes")
	}
	if problems := flatten(file.Validate()); problems != nil {
		return nil, fmt.Errorf("it is not what 'talosctl gen secrets' writes: %s", problems[0])
	}
	return &Secrets{bundle: &file.Bundle, next: file.Next}, nil
}

// Secrets returns the secrets in a control plane's config.
func (c *Config) Secrets() (*Secrets, error) {
	if c.Model.ControlPlane == nil {
		return nil, errors.New("only a control plane's config has the cluster's keys")
	}
	bundle := secrets.NewBundleFromConfig(backdated{}, c.Provider)
	// The file has room for one key. Configs that are given whole keep their own.
	if keys := bundle.Secrets; keys.SecretboxEncryptionSecret != "" {
		keys.AESCBCEncryptionSecret = ""
	} else if keys.AESCBCEncryptionSecret == "" {
		if keys.SecretboxEncryptionSecret = firstSecret(c.Model.ControlPlane.Encryption, "secretbox", "aescbc", "aesgcm"); keys.SecretboxEncryptionSecret == "" {
			return nil, errors.New("the config has no key that encrypts Secrets, which a secrets file needs; set cluster.secretboxEncryptionSecret")
		}
	}
	return &Secrets{bundle: bundle}, bundle.Validate()
}

// firstSecret returns the first key that an EncryptionConfiguration has for one of these kinds of provider, or "".
func firstSecret(encryption Object, kinds ...string) string {
	var file struct {
		Resources []struct {
			Providers []map[string]struct{ Keys []struct{ Secret string } }
		}
	}
	var node yaml.Node
	if node.Encode(encryption) != nil || node.Decode(&file) != nil || len(file.Resources) == 0 {
		return ""
	}
	for _, provider := range file.Resources[0].Providers {
		for _, kind := range kinds {
			if keys := provider[kind].Keys; len(keys) > 0 {
				return keys[0].Secret
			}
		}
	}
	return ""
}

// Bytes returns the text that ParseSecrets reads.
func (s *Secrets) Bytes() ([]byte, error) { return yaml.Marshal(secretsFile{*s.bundle, s.next}) }

// TalosCA returns the certificate of the Talos API's CA, and during a rotation that of the new one after it.
func (s *Secrets) TalosCA() []byte {
	if s.RotatesTalos() {
		return slices.Concat(bytes.TrimSpace(s.bundle.Certs.OS.Crt), []byte("\n"), s.next.Talos.Crt)
	}
	return s.bundle.Certs.OS.Crt
}

// KubernetesCA returns the CA of the Kubernetes API.
func (s *Secrets) KubernetesCA() *x509.PEMEncodedCertificateAndKey { return s.bundle.Certs.K8s }

// Admin issues an administrator's certificate for the Talos API.
func (s *Secrets) Admin() (*x509.PEMEncodedCertificateAndKey, error) {
	return s.bundle.GenerateTalosAPIClientCertificate(role.MakeSet(role.Admin))
}

// Owns reports whether a config's Talos API accepts the CA of these secrets.
func (s *Secrets) Owns(model *Model) bool {
	for _, ca := range model.Machine.AcceptedCAs {
		if samePEM(ca.Crt, s.bundle.Certs.OS.Crt) {
			return true
		}
	}
	return false
}

// Generation says which config to generate.
type Generation struct {
	ClusterName, Endpoint, KubernetesVersion string
	Type                                     machine.Type
	// Address is where clients reach the node. It may be on none of the host's links.
	Address string
}

// Generate returns a config as "talosctl gen config" makes it, with two differences: nodes find
// each other through Kubernetes and no outside service, and nothing is set that is left to the host.
func (s *Secrets) Generate(g Generation) ([]byte, error) {
	input, err := generate.NewInput(g.ClusterName, g.Endpoint, g.KubernetesVersion,
		generate.WithSecretsBundle(s.bundle), generate.WithVersionContract(generatedForm), generate.WithKubePrismPort(constants.DefaultKubePrismPort))
	if err != nil {
		return nil, err
	}
	provider, err := input.Config(g.Type)
	if err == nil {
		provider, err = provider.PatchV1Alpha1(func(main *v1alpha1.Config) error {
			main.MachineConfig.MachineCertSANs = []string{g.Address}
			SuitThole(main)
			return nil
		})
	}
	if err != nil {
		return nil, err
	}
	return provider.EncodeBytes(encoder.WithComments(encoder.CommentsDisabled))
}

// SuitThole makes the two changes of Generate to a config that machinery has generated.
func SuitThole(main *v1alpha1.Config) {
	main.ClusterConfig.ClusterDiscoveryConfig = &v1alpha1.ClusterDiscoveryConfig{
		DiscoveryEnabled: new(true),
		DiscoveryRegistries: v1alpha1.DiscoveryRegistriesConfig{
			RegistryKubernetes: v1alpha1.RegistryKubernetesConfig{RegistryDisabled: new(false)},
			RegistryService:    v1alpha1.RegistryServiceConfig{RegistryDisabled: new(true)},
		},
	}
	main.MachineConfig.MachineInstall = nil
	main.MachineConfig.MachineFeatures.DiskQuotaSupport = nil
	main.MachineConfig.MachineFeatures.HostDNSSupport = nil
}
