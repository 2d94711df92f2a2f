//go:build e2e

package health

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tholepin/thole/test/e2e/harness"
)

// These tests play the Talos control-plane provider, and rely on all that it does.

func (c cluster) talos(t *testing.T) *client.Client {
	talos, err := client.New(t.Context(), client.WithConfigFromFile(c.Talosconfig()))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, talos.Close()) })
	return talos
}

// bootstrapped takes any reply without an error in its metadata for a yes. A
// gRPC error would keep the provider from ever bootstrapping.
func bootstrapped(ctx context.Context, t require.TestingT, talos *client.Client, nodes ...string) (found bool) {
	stream, err := talos.LS(client.WithNodes(ctx, nodes...), &machine.ListRequest{Root: "/var/lib/etcd/member"})
	require.NoError(t, err)
	answered := map[string]bool{}
	for {
		info, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			require.Len(t, answered, len(nodes))
			return found
		}
		require.NoError(t, err)
		require.NotNil(t, info.Metadata)
		require.NotEqual(t, int32(codes.Unavailable), info.Metadata.GetStatus().GetCode(), info.Metadata.Error)
		answered[info.Metadata.Hostname], found = true, found || info.Metadata.Error == ""
	}
}

func (c cluster) providerBootstraps(t *testing.T) {
	c.expectCause(t, c.cp, "etcd has not started: .*bootstrap")
	talos, ctx := c.talos(t), t.Context()

	// A call is forwarded before there is any etcd.
	harness.Eventually(t, func(t *assert.CollectT) { assert.False(t, bootstrapped(ctx, t, talos, c.cp, c.worker)) })
	require.False(t, bootstrapped(ctx, t, talos, c.cp))
	c.services(t, talos)
	next := watchEvents(t, talos)

	bootstrap := func(node string) error {
		return talos.Bootstrap(client.WithNodes(ctx, node), &machine.BootstrapRequest{})
	}
	assert.Equal(t, codes.InvalidArgument, client.StatusCode(bootstrap(c.worker)))
	harness.Eventually(t, func(t *assert.CollectT) { assert.NoError(t, bootstrap(c.cp)) })
	// Only a stream that has stayed open can bring this.
	for started := false; !started; {
		event, _ := next().(*machine.ServiceStateEvent)
		started = event.GetService() == "etcd" && event.GetAction() == machine.ServiceStateEvent_RUNNING
	}
	c.wait(t, "--until=etcd")
	assert.True(t, bootstrapped(ctx, t, talos, c.cp))
	assert.Equal(t, codes.AlreadyExists, client.StatusCode(bootstrap(c.cp)))
}

// services checks what the provider dereferences unchecked.
func (c cluster) services(t *testing.T, talos *client.Client) map[string]*machine.ServiceInfo {
	reply, err := talos.ServiceList(t.Context())
	require.NoError(t, err)
	require.Len(t, reply.Messages, 1)
	services := map[string]*machine.ServiceInfo{}
	for _, service := range reply.Messages[0].Services {
		require.NotNil(t, service.Health, service.Id)
		require.NotEmpty(t, service.Events.GetEvents(), service.Id)
		services[service.Id] = service
	}
	require.Contains(t, services, "etcd")
	assert.NotEqual(t, "Finished", services["etcd"].State, "that says that the node has left etcd")
	return services
}

func (c cluster) providerChecks(t *testing.T) {
	talos, ctx := c.talos(t), t.Context()

	services := c.services(t, talos)
	for id, service := range services {
		assert.True(t, service.Health.Healthy || service.Health.Unknown, id)
	}
	events := services["etcd"].Events.Events
	assert.Equal(t, "Running", events[len(events)-1].State)
	assert.True(t, services["etcd"].Health.Healthy)

	// A member whose name is not its Node's, cut at the first dot, is removed.
	members, err := talos.EtcdMemberList(ctx, &machine.EtcdMemberListRequest{})
	require.NoError(t, err)
	require.Len(t, members.Messages[0].Members, 1)
	name, _, _ := strings.Cut(c.Kubectl("get", "nodes", "-l", "node-role.kubernetes.io/control-plane", "-o", "jsonpath={.items[*].metadata.name}").Run(t), ".")
	assert.Equal(t, name, members.Messages[0].Members[0].Hostname)
	assert.NotZero(t, members.Messages[0].Members[0].Id)

	booting, next := false, watchEvents(t, talos)
	for ready := false; !ready; {
		switch event := next().(type) {
		case *machine.SequenceEvent:
			booting = event.Sequence == "boot" && event.Action == machine.SequenceEvent_START
		case *machine.MachineStatusEvent:
			ready = event.Stage == machine.MachineStatusEvent_RUNNING && event.Status.Ready
		}
	}
	assert.False(t, booting, "a boot that never ends blocks scale-down")
}

// watchEvents replays the history and goes on. Machinery's watch fails on an
// unknown type of event, and on the stream's end.
func watchEvents(t *testing.T, talos *client.Client) (next func() any) {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	t.Cleanup(cancel)
	results := make(chan client.EventResult)
	require.NoError(t, talos.EventsWatchV2(ctx, results, client.WithTailEvents(-1)))
	return func() any {
		var result client.EventResult
		select {
		case result = <-results:
		case <-ctx.Done():
			result.Error = ctx.Err()
		}
		require.NoError(t, result.Error)
		assert.True(t, strings.HasPrefix(result.Event.TypeURL, "talos/runtime/machine."), result.Event.TypeURL)
		return result.Event.Payload
	}
}
