package notify

import (
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/resources"
)

func TestReadyIsSentOnceTheFirewallHasBeenTried(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	socket, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	defer socket.Close()
	require.NoError(t, socket.SetDeadline(time.Now().Add(30*time.Second)))
	t.Setenv("NOTIFY_SOCKET", path)
	next := func() string {
		message := make([]byte, 1024)
		n, err := socket.Read(message)
		require.NoError(t, err)
		return string(message[:n])
	}

	env := reconciletest.New(t)
	resources.Waits.ID("99-etcd").Put(env, resources.Wait{Reason: "waiting for bootstrap"})
	env.Start(Controller())
	assert.Equal(t, "STATUS=waiting for bootstrap", next())
	resources.FirewallTried.Put(env, resources.Milestone{})
	assert.Equal(t, "STATUS=waiting for bootstrap\nREADY=1", next(), "a node that waits for its cluster is ready")
}

func TestStatusIsTheFirstFailureOnOneLine(t *testing.T) {
	of := func(waits ...resources.Wait) string {
		var items []resources.Item[resources.Wait]
		for _, wait := range waits {
			items = append(items, resources.Item[resources.Wait]{Spec: &wait})
		}
		return status(items)
	}
	assert.Equal(t, "running", of())
	assert.Equal(t, "a", of(resources.Wait{Reason: "a"}, resources.Wait{Reason: "b"}))
	assert.Equal(t, "b", of(resources.Wait{Reason: "a"}, resources.Wait{Reason: "b", Failing: true}, resources.Wait{Reason: "c", Failing: true}))
	assert.Equal(t, "log: STOPPING=1", of(resources.Wait{Reason: "log:\nSTOPPING=1"}), "systemd would read a second line as a command")
	assert.Len(t, of(resources.Wait{Reason: strings.Repeat("x", 5000)}), 500)
}
