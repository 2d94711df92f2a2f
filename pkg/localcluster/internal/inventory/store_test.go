//go:build linux

package inventory

import (
	"context"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/pkg/localcluster/internal/hostnet"
)

func newStore(t *testing.T) Store { return Store(filepath.Join(t.TempDir(), "clusters")) }

func TestRecordLife(t *testing.T) {
	s := newStore(t)
	c := &Cluster{Name: "a", Network: hostnet.Network{Bridge: "tholex", Subnet: netip.MustParsePrefix("10.5.0.0/24")}}
	c.Nodes = Nodes(c.Name, c.Network, 2, 1)
	assert.Equal(t, Node{Name: "a-worker-1", Address: netip.MustParseAddr("10.5.0.4"), Link: "tholexn3"}, c.Nodes[2])

	require.NoError(t, s.Save(c))
	require.NoError(t, os.MkdirAll(s.NodeDir("a", "n"), 0o700))
	require.NoError(t, os.Mkdir(s.Dir("lost+found"), 0o755))
	require.NoError(t, s.RemoveFiles("a"))
	all, err := s.List()
	require.NoError(t, err)
	assert.Equal(t, []*Cluster{c}, all, "the record outlasts the files")

	require.NoError(t, s.Forget("a"))
	assert.NoDirExists(t, s.Dir("a"))
	_, err = s.LockCluster(t.Context(), "a")
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

func TestNewerFormatIsRefused(t *testing.T) {
	s := newStore(t)
	require.NoError(t, os.MkdirAll(s.Dir("a"), 0o755))
	require.NoError(t, writeJSON(filepath.Join(s.Dir("a"), RecordFile), Cluster{Format: format + 1}))
	_, err := s.Load("a")
	assert.ErrorContains(t, err, "use the thole that created it")
}

// Each holder removes the empty store, and with it the lock that others wait on.
func TestLockExcludesWhileTheStoreComesAndGoes(t *testing.T) {
	s := newStore(t)
	var holders atomic.Int32
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			for range 20 {
				unlock, err := s.Lock(t.Context())
				if !assert.NoError(t, err) {
					return
				}
				assert.EqualValues(t, 1, holders.Add(1))
				assert.DirExists(t, string(s))
				holders.Add(-1)
				unlock()
			}
		})
	}
	group.Wait()
	assert.NoDirExists(t, string(s))
}

func TestLockRefusesALinkThatLeadsNowhere(t *testing.T) {
	s := newStore(t)
	require.NoError(t, os.Symlink("nowhere", string(s)))
	_, err := s.Lock(t.Context())
	assert.ErrorIs(t, err, fs.ErrExist)
}

func TestLockGivesUpWithItsContext(t *testing.T) {
	s := newStore(t)
	unlock, err := s.Lock(t.Context())
	require.NoError(t, err)
	defer unlock()

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = s.Lock(ctx)
	assert.ErrorContains(t, err, "another command holds it")
}
