package api

import (
	"slices"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	machinetype "github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tholepin/thole/internal/pki"
)

func TestNewTalosconfig(t *testing.T) {
	n := startControlPlane(t, Node{})
	generate := func(n *testNode, lifetime time.Duration, roles ...string) (*machine.GenerateClientConfigurationResponse, error) {
		return n.as(role.Admin).GenerateClientConfiguration(callContext(t), &machine.GenerateClientConfigurationRequest{Roles: roles, CrtTtl: durationpb.New(lifetime)})
	}

	for name, roles := range map[string][]string{"reader@test": {"os:reader"}, "test": {"os:etcd:backup", "os:operator"}} {
		reply, err := generate(n, time.Hour, roles...)
		require.NoError(t, err)
		made := reply.Messages[0]
		config, err := clientconfig.FromBytes(made.Talosconfig)
		require.NoError(t, err)
		assert.Equal(t, name, config.Context)

		certificate := slices.Concat(made.Crt, made.Key)
		leaf, err := pki.Verify(certificate, made.Ca, time.Now())
		require.NoError(t, err)
		assert.ElementsMatch(t, roles, leaf.Subject.Organization)
		_, err = pki.Verify(certificate, made.Ca, time.Now().Add(time.Hour+time.Second))
		assert.ErrorContains(t, err, "expired")

		conn := n.dial(n.server.address, certificate)
		assert.NoError(t, invoke(callContext(t), conn, machinePrefix+"Version"))
		assertCode(t, codes.PermissionDenied, invoke(callContext(t), conn, machinePrefix+"GenerateClientConfiguration"))
	}

	_, err := generate(n, 0, "os:admin")
	assertCode(t, codes.InvalidArgument, err)
	_, err = generate(n, time.Hour)
	assertCode(t, codes.InvalidArgument, err)
	_, err = generate(n, time.Hour, "os:admin", "os:redaer")
	assertCode(t, codes.InvalidArgument, err)
	_, err = generate(newNode(t, "127.0.0.3", freePort(t), Node{}).configure(machinetype.TypeWorker).listen(), time.Hour, "os:admin")
	assertCode(t, codes.FailedPrecondition, err)
}
