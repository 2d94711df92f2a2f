//go:build linux

package bringup

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/cluster/addon"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster/internal/hostnet"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
)

func TestRelocateMovesEveryAddressOfTheSubnetAndNoOther(t *testing.T) {
	cluster := func(subnet string, registry uint16) *inventory.Cluster {
		network := hostnet.Network{Subnet: netip.MustParsePrefix(subnet)}
		return &inventory.Cluster{Name: "a", Network: network, Nodes: inventory.Nodes("a", network, 1, 0), Registry: registry}
	}
	from := cluster("10.5.0.0/24", 5001)
	patches, err := LoadPatches([]string{`machine: {certSANs: [110.5.0.2, 10.5.1.2, "fd74:686f:6c65:a05::2"], kubelet: {nodeIP: {validSubnets: [10.5.0.0/24]}}}`}, nil, nil)
	require.NoError(t, err)
	patches.Addons, err = addon.Parse(addon.LoadBalancer)
	require.NoError(t, err)
	configs, err := Generate(from, release.KubernetesVersion, patches)
	require.NoError(t, err)

	moved, err := Relocate(configs.ControlPlane, true, from, cluster("10.6.7.0/24", 5002))
	require.NoError(t, err)
	for _, want := range []string{"https://10.6.7.2:6443", "10.6.7.224-10.6.7.239", "10.6.7.0/24", "110.5.0.2", "10.5.1.2", "fd74:686f:6c65:a06::702", "http://10.6.7.1:5002", "localhost:5002"} {
		assert.Contains(t, string(moved), want)
	}
	assert.NotRegexp(t, `\b10\.5\.0\.|:5001`, string(moved))
}
