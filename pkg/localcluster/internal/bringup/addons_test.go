//go:build linux

package bringup

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/cluster/addon"
	"github.com/tholepin/thole/pkg/localcluster/internal/hostnet"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
)

func TestTheLoadBalancerGetsAddressesThatNoNodeHas(t *testing.T) {
	choices, err := addon.Parse(addon.LoadBalancer)
	require.NoError(t, err)
	place := func(subnet string, workers int) (addon.Choices, error) {
		network := hostnet.Network{Subnet: netip.MustParsePrefix(subnet)}
		return PlaceAddons(&inventory.Cluster{Network: network, Nodes: inventory.Nodes("a", network, 1, workers)}, choices)
	}
	for subnet, want := range map[string]string{"10.5.0.0/24": "10.5.0.224-10.5.0.239", "10.5.0.0/29": "10.5.0.6-10.5.0.6", "10.5.0.0/16": "10.5.224.0-10.5.239.255"} {
		placed, err := place(subnet, 1)
		require.NoError(t, err)
		assert.Equal(t, want, placed[0].Addresses[0].String())
	}
	_, err = place("10.5.0.0/29", 4)
	assert.ErrorContains(t, err, "includes 10.5.0.6")
}
