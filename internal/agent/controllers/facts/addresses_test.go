package facts

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/host/links"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func TestBridgesOfContainersAndVMsAreNotTheNodes(t *testing.T) {
	link := func(name, address string, isDefault bool) links.Link {
		return links.Link{Name: name, Default: isDefault, Addresses: []netip.Prefix{netip.MustParsePrefix(address)}}
	}
	assert.Equal(t, "[198.51.100.2 10.1.0.2 10.2.0.2]", fmt.Sprint(nodeAddresses([]links.Link{
		link("docker0", "172.17.0.1/16", false), link("br-0123456789ab", "172.18.0.1/16", false), link("virbr0", "192.168.122.1/24", false),
		link("cni0", "10.88.0.1/16", false), link("eth1", "10.1.0.2/24", false), link("br-storage", "10.2.0.2/24", false), link("br0", "198.51.100.2/24", true),
	})))
}

func TestFilterThatMatchesNothingIsADiagnostic(t *testing.T) {
	env := reconciletest.New(t)
	env.SetNode(testconfig.Node(t, machine.TypeWorker, "machine: {kubelet: {nodeIP: {validSubnets: [10.9.0.0/16]}}}"))
	env.Start(Identity())
	env.Eventually(func(t *assert.CollectT) { assert.NotNil(t, resources.Diagnostics.ID("kubelet-address").Get(env)) })

	env.SetNode(testconfig.Node(t, machine.TypeWorker))
	env.Eventually(func(t *assert.CollectT) {
		assert.Empty(t, resources.Diagnostics.List(env))
		assert.Equal(t, testconfig.Host().Addresses[:1], resources.NodeIP.Get(env).Addresses)
	})
}
