package hostsetup

import (
	"net"
	"os"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func newLedger(t *testing.T) *ledger.Ledger {
	disk, err := store.Open(t.TempDir())
	require.NoError(t, err)
	opened, err := ledger.Open(disk)
	require.NoError(t, err)
	return opened
}

func TestChangedSysctlsArePutBackAndNoted(t *testing.T) {
	root, hostLedger := t.TempDir()+"/", newLedger(t)
	set := func(name, value string) { require.NoError(t, os.WriteFile(root+name, []byte(value+"\n"), 0o600)) }
	set("forward", "0")
	set("limit", "128")
	wanted := []ledger.Change{{Kind: ledger.Setting, Name: root + "forward", Content: []byte("1")}, ledger.AtLeast(root+"limit", 512)}
	require.NoError(t, hostLedger.Converge(owner, wanted...))
	watched := newSysctls(root)
	watched.remember(wanted)
	restore := func() []string {
		require.NoError(t, watched.restore(hostLedger, wanted, time.Unix(0, 0)))
		return []string{readSetting(root + "forward"), readSetting(root + "limit")}
	}

	set("limit", "9000")
	assert.Equal(t, []string{"1", "9000"}, restore())
	assert.Empty(t, watched.notices)

	for range 2 {
		set("forward", "2")
		set("limit", "5")
		assert.Equal(t, []string{"1", "512"}, restore())
		restore()
	}
	assert.Len(t, watched.notices, 2)
	assert.Contains(t, watched.notices["forward"].Message, `set it to "2", and the node put back "1" at 1970-01-01T00:00:00Z (2 so far)`)

	require.NoError(t, hostLedger.UndoAll())
	assert.Equal(t, []string{"0", "128"}, []string{readSetting(root + "forward"), readSetting(root + "limit")})
}

func TestTheUsualSocketIsProvidedOnlyWhileItIsNobodyElses(t *testing.T) {
	// The test's own folder has too long a name for a socket.
	dir, err := os.MkdirTemp("", "sockets")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	own, usual := dir+"/own.sock", dir+"/usual/containerd.sock"
	env, hostLedger, node := reconciletest.New(t), newLedger(t), testconfig.Node(t, machine.TypeWorker)

	// start binds a path as containerd does, in place of what is there, and reports a start.
	start := func(path string) {
		_ = os.Remove(path)
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
		require.NoError(t, err)
		t.Cleanup(func() { listener.Close() })
		resources.ServiceStatuses.ID(render.ContainerdService).Put(env, resources.ServiceStatus{}.With(resources.Running, "Started", time.Now()))
	}
	expect := func(provided bool, notice string) {
		t.Helper()
		env.Eventually(func(t *assert.CollectT) {
			found, err1 := os.Stat(usual)
			source, err2 := os.Stat(own)
			assert.Equal(t, provided, err1 == nil && err2 == nil && os.SameFile(found, source))
			if notices := resources.Notices.List(env); notice == "" {
				assert.Empty(t, notices)
			} else if assert.Len(t, notices, 1) {
				assert.Contains(t, notices[0].Spec.Message, notice)
			}
		})
	}
	env.SetNode(node)
	stop := env.Start(sockets(hostLedger, map[string]string{usual: own}))

	for range 2 {
		start(own)
		expect(true, "")
	}

	withDocker := node
	withDocker.Host.OtherRuntime = "/usr/bin/dockerd"
	env.SetNode(withDocker)
	expect(false, "left to /usr/bin/dockerd")
	env.Eventually(func(t *assert.CollectT) { assert.NoDirExists(t, dir+"/usual") })
	env.SetNode(node)
	expect(true, "")

	start(usual)
	expect(false, usual+" is another program's")
	start(own)
	stop()
	require.NoError(t, hostLedger.UndoAll())
	conn, err := net.Dial("unix", usual)
	require.NoError(t, err)
	defer conn.Close()
	assert.Equal(t, usual, conn.RemoteAddr().String())
}
