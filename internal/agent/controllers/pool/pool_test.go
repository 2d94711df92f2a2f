package pool

import (
	"errors"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func registered(t *testing.T) *store.Store {
	disk, err := store.Open(t.TempDir())
	require.NoError(t, err)
	identity, _, err := NewIdentity(nil, time.Now())
	require.NoError(t, errors.Join(err, Stored.Save(disk, identity)))
	return disk
}

// start is an agent that starts.
func start(t *testing.T, disk *store.Store) (*Host, *reconciletest.Env) {
	env := reconciletest.New(t)
	host, err := Open(t.Context(), disk, env.State)
	require.NoError(t, err)
	return host, env
}

func TestAClaimLastsUntilAResetLeavesNothing(t *testing.T) {
	disk := registered(t)
	host, _ := start(t, disk)
	assert.ErrorContains(t, host.Holds("a"), "no claim")
	assert.ErrorContains(t, host.Take(t.Context(), ""), "names no claim")
	require.NoError(t, host.Take(t.Context(), "a"))

	host, _ = start(t, disk)
	assert.NoError(t, host.Take(t.Context(), "a"), "a refused config may be mended")
	assert.ErrorContains(t, host.Take(t.Context(), "b"), "another claim, a")
	assert.ErrorContains(t, host.Holds("b"), "another claim, a")

	require.NoError(t, errors.Join(disk.Clear(), RecordReset(disk, errors.New("a snapshot is left"))))
	host, _ = start(t, disk)
	assert.ErrorContains(t, host.Take(t.Context(), "a"), "no second config")
	assert.Error(t, host.Take(t.Context(), "b"))
	assert.NoError(t, host.Holds("a"))

	require.NoError(t, errors.Join(disk.Clear(), RecordReset(disk, nil)))
	host, _ = start(t, disk)
	assert.Error(t, host.Holds("a"))
	assert.NoError(t, host.Take(t.Context(), "b"))
}

func TestANodeThatThePoolDidNotMakeTakesNoClaim(t *testing.T) {
	host, env := start(t, registered(t))
	env.SetNode(testconfig.Node(t, machine.TypeWorker))
	assert.ErrorContains(t, host.record(t.Context(), "a"), "did not come from its pool")
	assert.Error(t, host.Holds("a"))
}

func TestANewCredentialKeepsTheProviderID(t *testing.T) {
	first, _, err := NewIdentity(nil, time.Now())
	require.NoError(t, err)
	second, forPool, err := NewIdentity(&first, time.Now())
	require.NoError(t, err)
	assert.Equal(t, first.ProviderID, second.ProviderID)
	assert.NotEqual(t, first.Pool, second.Pool)
	assert.Contains(t, string(forPool), "PRIVATE KEY")
	assert.NotContains(t, second.Pool, "PRIVATE KEY")
}
