package api

import (
	"context"
	"net"
	"net/netip"
	"testing"

	cosiapi "github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	machinetype "github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tholepin/thole/internal/resources"
)

var loopback = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}

func TestMaintenanceModeIsOffUnlessAllowed(t *testing.T) {
	n := newNode(t, "127.0.0.2", freePort(t), Node{})
	chosen, err := n.server.chooseGateway(n)
	assert.NoError(t, err)
	assert.Nil(t, chosen)
}

func TestMaintenanceModeHasFewMethods(t *testing.T) {
	n := newNode(t, "127.0.0.2", freePort(t), Node{MaintenanceFrom: loopback}).withoutMethods().listen()
	assert.ElementsMatch(t, []string{"ApplyConfiguration", "Version", "Disks", "Get", "List", "Watch", "Hold"}, reachable(t, n.dial(n.server.address, nil), codes.Unimplemented))
}

func TestMaintenanceModeHangsUpOnOtherSources(t *testing.T) {
	n := newNode(t, "127.0.0.2", freePort(t), Node{MaintenanceFrom: []netip.Prefix{netip.MustParsePrefix("127.0.1.0/24")}}).listen()
	for source, want := range map[string]codes.Code{"127.0.1.7": codes.OK, "127.0.2.7": codes.Unavailable} {
		conn := n.dial(n.server.address, nil, grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}).DialContext(ctx, "tcp", address)
		}))
		assertCode(t, want, invoke(callContext(t), conn, machinePrefix+"Version"), source)
	}
}

func TestTheFirstConfigEndsMaintenanceMode(t *testing.T) {
	requests := make(chan resources.ApplyRequest, 2)
	n := newNode(t, "127.0.0.2", freePort(t), Node{MaintenanceFrom: loopback, Apply: func(_ context.Context, request resources.ApplyRequest) (resources.ApplyResult, error) {
		requests <- request
		return resources.ApplyResult{}, nil
	}}).listen()
	conn := n.dial(n.server.address, nil)
	anonymous := machine.NewMachineServiceClient(conn)

	// An anonymous client is a reader whatever role it claims, and its calls are not forwarded.
	model := resources.Model.Pointer()
	_, err := drain(cosiapi.NewStateClient(conn).List(callContext(t, "talos-role", string(role.Admin)), &cosiapi.ListRequest{Namespace: model.Namespace(), Type: model.Type()}))
	assertCode(t, codes.PermissionDenied, err)
	_, err = anonymous.ApplyConfiguration(callContext(t, "node", "127.0.0.3"), &machine.ApplyConfigurationRequest{Data: []byte("first"), Mode: machine.ApplyConfigurationRequest_AUTO})
	require.NoError(t, err)
	assert.True(t, (<-requests).FirstOnly)

	n.configure(machinetype.TypeWorker)
	_, err = anonymous.Version(callContext(t), &emptypb.Empty{})
	assertCode(t, codes.Unavailable, err)

	n.Eventually(func(c *assert.CollectT) {
		_, err := n.as(role.Admin).ApplyConfiguration(callContext(t, anonymousKey, "true"), &machine.ApplyConfigurationRequest{Data: []byte("second"), Mode: machine.ApplyConfigurationRequest_AUTO})
		assert.NoError(c, err)
	})
	assert.False(t, (<-requests).FirstOnly)
}
