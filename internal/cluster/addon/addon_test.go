package addon_test

import (
	"net/netip"
	"regexp"
	"slices"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/cluster/addon"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func all(t *testing.T) addon.Choices {
	choices, err := addon.Parse("ingress", "metrics", "loadbalancer=192.0.2.240-192.0.2.250, 2001:db8::/120,192.0.2.7", "storage")
	require.NoError(t, err)
	require.Len(t, choices, len(addon.All))
	return choices
}

func TestPatchesFitBothRolesInBothForms(t *testing.T) {
	choices := all(t)
	for _, role := range []machine.Type{machine.TypeControlPlane, machine.TypeWorker} {
		for _, before := range [][]byte{testconfig.Text(t, role), testconfig.Documents(t, role)} {
			cfg, _ := config.Load(before)
			text, err := config.Patch(before, choices.Patch(addon.Target{Worker: role == machine.TypeWorker, KubeletDocument: cfg.HasKubeletDocument()}))
			require.NoError(t, err)
			_, _, earlier := render.Load(before, testconfig.Host())
			_, _, findings := render.Load(text, testconfig.Host())
			assert.Len(t, findings, len(earlier), "%v", findings)

			cfg, _ = config.Load(text)
			assert.Equal(t, true, cfg.Model.Kubelet.ExtraConfig["serverTLSBootstrap"])
			if role == machine.TypeWorker {
				continue
			}
			assert.Len(t, cfg.Model.ControlPlane.Manifests, len(choices))
			text, err = config.Patch(text, choices.RemovalPatch())
			require.NoError(t, err)
			cfg, _ = config.Load(text)
			assert.Empty(t, cfg.Model.ControlPlane.Manifests)
		}
	}
}

func TestTheTableHasExactlyTheManifestsImages(t *testing.T) {
	for _, choice := range all(t) {
		var listed, named []string
		for _, image := range choice.Images {
			listed = append(listed, image.Name())
		}
		for _, match := range regexp.MustCompile(`\bimage: "?([^"\s]+)`).FindAllStringSubmatch(choice.Manifest(), -1) {
			named = append(named, match[1])
		}
		assert.ElementsMatch(t, listed, slices.Compact(named), choice.Name)
	}
}

func TestTheLoadBalancerGetsItsAddresses(t *testing.T) {
	assert.Contains(t, all(t).Find(addon.LoadBalancer).Manifest(), `addresses: ["192.0.2.240-192.0.2.250", "2001:db8::-2001:db8::ff", "192.0.2.7-192.0.2.7"]`)
}

func TestMistakes(t *testing.T) {
	for want, texts := range map[string][]string{
		`there is no add-on "Storage"; there are storage, loadbalancer, metrics, ingress`: {"Storage"},
		"metrics is named twice":                 {"metrics", "metrics"},
		"takes no value":                         {"storage=/data"},
		"needs free addresses":                   {"loadbalancer"},
		`"" is no range`:                         {"loadbalancer="},
		`"192.0.2.9-192.0.2.1" is no range`:      {"loadbalancer=192.0.2.9-192.0.2.1"},
		`"192.0.2.1-2001:db8::1" is no range`:    {"loadbalancer=192.0.2.1-2001:db8::1"},
		`"0.0.0.0/0" is no range`:                {"loadbalancer=0.0.0.0/0"},
		"the whole subnet is 192.0.2.0/24":       {"loadbalancer=192.0.2.240/24"},
		"overlaps 192.0.2.240-192.0.2.255":       {"loadbalancer=192.0.2.240/28,192.0.2.241"},
		"includes 192.0.2.11, which the cluster": {"loadbalancer=192.0.2.0/28"},
	} {
		choices, err := addon.Parse(texts...)
		if err == nil {
			err = choices.Check(netip.MustParseAddr("192.0.2.11"))
		}
		assert.ErrorContains(t, err, want)
	}
}
