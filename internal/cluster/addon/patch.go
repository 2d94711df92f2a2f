package addon

import (
	"bytes"
	"embed"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"
)

//go:embed manifests/*.yaml
var manifests embed.FS

// Manifest returns the add-on's Kubernetes objects.
func (c Choice) Manifest() string {
	text, _ := manifests.ReadFile("manifests/" + c.Name + ".yaml") // A test reads every one.
	if c.Name != LoadBalancer {
		return string(text)
	}
	var ranges []string
	for _, addresses := range c.Addresses {
		ranges = append(ranges, fmt.Sprintf("%q", addresses))
	}
	return strings.Replace(string(text), "ADDRESSES", strings.Join(ranges, ", "), 1) + metalLBKinds()
}

// metalLBKinds returns a CRD for each kind that MetalLB watches. They have no schemas, which
// would be several times the size of all other add-ons. MetalLB checks the objects itself.
func metalLBKinds() (text string) {
	for _, kind := range [][]string{
		{"BFDProfile", "bfdprofiles", "v1beta1"}, {"BGPAdvertisement", "bgpadvertisements", "v1beta1"}, {"BGPPeer", "bgppeers", "v1beta2", "v1beta1"},
		{"Community", "communities", "v1beta1"}, {"ConfigurationState", "configurationstates", "v1beta1"},
		{"IPAddressPool", "ipaddresspools", "v1beta1"}, {"L2Advertisement", "l2advertisements", "v1beta1"},
		{"ServiceBGPStatus", "servicebgpstatuses", "v1beta1"}, {"ServiceL2Status", "servicel2statuses", "v1beta1"},
	} {
		text += fmt.Sprintf(`---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.metallb.io, annotations: {thole.dev/prune: "true"}}
spec:
  group: metallb.io
  scope: Namespaced
  names: {kind: %[1]s, plural: %[2]s}
  versions:
`, kind[0], kind[1])
		for i, version := range kind[2:] {
			text += fmt.Sprintf(`    - {name: %s, served: true, storage: %t, subresources: {status: {}},
       schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`, version, i == 0)
		}
	}
	return text
}

// Target is what a patch must know of the config that it is for.
type Target struct {
	Worker bool
	// KubeletDocument is set if the config has KubeletConfig, beside which machine.kubelet is refused.
	KubeletDocument bool
}

type manifestItem struct {
	Name     string `yaml:"name"`
	Contents string `yaml:"contents,omitempty"`
	Patch    string `yaml:"$patch,omitempty"`
}

// Patch returns the patch that installs the add-ons. It is empty if such a config needs no change.
func (c Choices) Patch(target Target) []byte {
	var items []manifestItem
	if !target.Worker {
		for _, choice := range c {
			items = append(items, manifestItem{Name: choice.ManifestName(), Contents: choice.Manifest()})
		}
	}
	patch := manifestsPatch(items)
	if c.Find(Metrics) == nil {
		return patch
	}
	const why = "# The kubelet gets a certificate from the cluster's CA, so that metrics-server can verify it.\n"
	if !target.KubeletDocument {
		return append(patch, why+"machine:\n  kubelet:\n    extraConfig:\n      serverTLSBootstrap: true\n"...)
	}
	return append(patch, "---\n"+why+"apiVersion: v1alpha1\nkind: KubeletConfig\nconfig:\n  serverTLSBootstrap: true\n"...)
}

// RemovalPatch returns the patch that takes the add-ons out of a control plane's config. The
// kubelets keep their certificates, which other programs may have come to verify.
func (c Choices) RemovalPatch() []byte {
	var items []manifestItem
	for _, choice := range c {
		items = append(items, manifestItem{Name: choice.ManifestName(), Patch: "delete"})
	}
	return manifestsPatch(items)
}

func manifestsPatch(items []manifestItem) []byte {
	if len(items) == 0 {
		return nil
	}
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	_ = encoder.Encode(map[string]map[string][]manifestItem{"cluster": {"inlineManifests": items}}) // Texts always encode.
	_ = encoder.Close()
	return text.Bytes()
}
