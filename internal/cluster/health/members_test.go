package health

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	machinetype "github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tholepin/thole/internal/resources"
)

func TestANodeIsKnownByAllItsAddressesAndTheKubeletsComesFirst(t *testing.T) {
	nodes := knownNodes([]resources.Item[cluster.MemberSpec]{
		{ID: "n2", Spec: &cluster.MemberSpec{MachineType: machinetype.TypeWorker, Addresses: addresses("10.0.0.1", "192.0.2.12")}},
		{ID: "new", Spec: &cluster.MemberSpec{MachineType: machinetype.TypeControlPlane, Addresses: addresses("192.0.2.20")}},
	}, healthyCluster().kube.nodes.Items[1:])
	worker := Node{Name: "n2", Addresses: addresses("192.0.2.12", "10.0.0.1")}
	assert.Equal(t, []Node{
		{Name: "n1", ControlPlane: true, Addresses: addresses("192.0.2.11")}, {Name: "new", ControlPlane: true, Addresses: addresses("192.0.2.20")}, worker,
	}, nodes)

	assert.Equal(t, []Node{{ControlPlane: true, Addresses: addresses("192.0.2.99")}, worker}, listedNodes(addresses("192.0.2.99"), addresses("10.0.0.1"), nodes))
}

// blackHoles is a Talos client that answers for the open addresses, and hangs for all others.
type blackHoles struct {
	machine.MachineServiceClient
	open []string
}

func (b blackHoles) Version(ctx context.Context, _ *emptypb.Empty, _ ...grpc.CallOption) (*machine.VersionResponse, error) {
	if md, _ := metadata.FromOutgoingContext(ctx); slices.Contains(b.open, md.Get("node")[0]) {
		return &machine.VersionResponse{Messages: []*machine.Version{{}}}, nil
	}
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestAddressesAreTriedInOrderAndAFailureListsThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reach := func(open ...string) *node {
			n := &node{Node: Node{Addresses: addresses("192.0.2.9", "10.0.0.1")}}
			n.reach(t.Context(), &client.Client{MachineClient: blackHoles{open: open}})
			return n
		}
		assert.Equal(t, "192.0.2.9", reach("10.0.0.1", "192.0.2.9").target)
		assert.Equal(t, "10.0.0.1", reach("10.0.0.1").target)
		assert.Equal(t, []string{"tried 192.0.2.9: context deadline exceeded", "tried 10.0.0.1: context deadline exceeded"}, reach().attempts)
	})
}
