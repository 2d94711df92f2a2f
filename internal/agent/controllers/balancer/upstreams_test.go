package balancer

import (
	"net/netip"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/internal/host/kubeprism"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func TestUpstreams(t *testing.T) {
	addrs := func(texts ...string) (all []netip.Addr) {
		for _, text := range texts {
			all = append(all, netip.MustParseAddr(text))
		}
		return all
	}
	members := []resources.Item[cluster.MemberSpec]{
		{Spec: &cluster.MemberSpec{Addresses: addrs("198.51.100.10")}},
		{Spec: &cluster.MemberSpec{Addresses: addrs("198.51.100.11"), ControlPlane: &cluster.ControlPlane{APIServerPort: 443}}},
	}
	announced := &k8s.EndpointSpec{Addresses: addrs("198.51.100.11", "198.51.100.12")}
	others := []kubeprism.Upstream{{Address: "198.51.100.11:443", Route: kubeprism.Direct, Announced: true}, {Address: "198.51.100.12:6443", Route: kubeprism.Direct, Announced: true}}

	for name, c := range map[string]struct {
		role        machine.Type
		patch       string
		first, last []kubeprism.Upstream
	}{
		"a control plane": {machine.TypeControlPlane, `{machine: {features: {kubePrism: {port: 7445}}}}`, []kubeprism.Upstream{{Address: "127.0.0.1:6443", Route: kubeprism.Local}}, nil},
		"bound to one address": {
			machine.TypeControlPlane, `{cluster: {apiServer: {extraArgs: {bind-address: 198.51.100.10}}}}`,
			[]kubeprism.Upstream{{Address: "198.51.100.10:6443", Route: kubeprism.Local}}, nil,
		},
		"the endpoint is a control plane": {machine.TypeWorker, `{machine: {features: {kubePrism: {port: 7445}}}}`, []kubeprism.Upstream{{Address: "198.51.100.10:6443", Route: kubeprism.Direct}}, nil},
		"the endpoint is a load balancer": {
			machine.TypeWorker, `{cluster: {controlPlane: {endpoint: "https://api.example.com"}}}`,
			[]kubeprism.Upstream{{Address: "198.51.100.10:6443", Route: kubeprism.Direct}}, []kubeprism.Upstream{{Address: "api.example.com:443", Route: kubeprism.Indirect}},
		},
	} {
		node := testconfig.Node(t, c.role, c.patch)
		assert.Equal(t, append(append(c.first, others...), c.last...), upstreams(&node, announced, members), name)
	}

	looped := testconfig.Node(t, machine.TypeWorker, `{cluster: {controlPlane: {endpoint: "https://localhost:7445"}}}`)
	assert.Empty(t, upstreams(&looped, nil, nil))
}
