//go:build e2e

package methods

import (
	"context"
	"fmt"
	"strings"
	"testing"

	cosiapi "github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	talosconfig "github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/config"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/test/e2e/harness"
)

func (n node) config(t *testing.T) talosconfig.Provider {
	active, err := safe.StateGetByID[*config.MachineConfig](t.Context(), n.client(t).COSI, config.ActiveID)
	require.NoError(t, err)
	return active.Provider()
}

// openUnread opens watches of the config and followers of a log, and reads only their first message.
func (n node) openUnread(ctx context.Context, t *testing.T, streams int) {
	// With gRPC's own window, the client would swallow megabytes that the agent should have to refuse.
	c, err := client.New(ctx, client.WithConfigFromFile(n.Talosconfig()), client.WithGRPCDialOptions(grpc.WithStaticStreamWindowSize(64<<10)))
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	for range streams / 2 {
		watch, err := cosiapi.NewStateClient(c.Conn()).Watch(ctx, &cosiapi.WatchRequest{
			Namespace: config.NamespaceName, Type: config.MachineConfigType, Options: &cosiapi.WatchOptions{}, ApiVersion: 1,
		})
		require.NoError(t, err)
		_, err = watch.Recv()
		require.NoError(t, err)

		log, err := c.Logs(client.WithNodes(ctx, n.ip), constants.SystemContainerdNamespace, common.ContainerDriver_CONTAINERD, "containerd", true, 1)
		require.NoError(t, err)
		_, err = log.Recv()
		require.NoError(t, err)
	}
}

func (n node) testLoad(t *testing.T) {
	const streams, applies, mostGrowth = 200, 20, 300 << 20
	ctx, hangUp := context.WithTimeout(t.Context(), harness.Patience)
	defer hangUp()
	c, original := n.client(t), n.config(t)
	before := processes(ctx, t, c)["agent"]
	n.openUnread(ctx, t, streams)

	// The followers are now owed 350 MB.
	n.shell("yes 'a line for the followers' | head -c 3500000 >>" + paths.ServiceLog("containerd")).Run(t)
	watch(t, n.talosctl("logs", "--follow", "containerd"), "alineforthefollowers")

	apply := func(text []byte) error {
		_, err := c.ApplyConfiguration(ctx, &machine.ApplyConfigurationRequest{Data: text, Mode: machine.ApplyConfigurationRequest_NO_REBOOT})
		return err
	}
	var group errgroup.Group
	for i := range applies {
		group.Go(func() error {
			patch, err := configpatcher.LoadPatch(fmt.Appendf(nil, "machine: {nodeLabels: {winner: apply-%d}}", i))
			if err != nil {
				return err
			}
			patched, err := configpatcher.Apply(configpatcher.WithConfig(original.Clone()), []configpatcher.Patch{patch})
			if err != nil {
				return err
			}
			text, err := patched.Bytes()
			if err != nil {
				return err
			}
			return apply(text)
		})
	}
	require.NoError(t, group.Wait())

	// The same apply came last in the state, on disk and for the controllers.
	winner := n.config(t).Machine().NodeLabels()["winner"]
	require.NotEmpty(t, winner)
	assert.Equal(t, "winner: "+winner, n.shell("grep -o 'winner: .*' "+paths.State+"/config.yaml").Run(t))
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, winner, n.Kubectl("get", "node", n.name, "-o", "jsonpath={.metadata.labels.winner}").Run(t))
	})

	after := processes(ctx, t, c)["agent"]
	t.Logf("the agent's resident memory went from %d to %d MiB", before.ResidentMemory>>20, after.ResidentMemory>>20)
	assert.Equal(t, before.Pid, after.Pid)
	assert.Less(t, after.ResidentMemory, before.ResidentMemory+mostGrowth)

	assert.Equal(t, codes.InvalidArgument, client.StatusCode(apply([]byte(strings.Repeat("#", 4<<20)))))
	assert.Equal(t, codes.ResourceExhausted, client.StatusCode(apply(make([]byte, constants.GRPCMaxMessageSize))))
}
