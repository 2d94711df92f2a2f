//go:build linux

package localcluster

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/pkg/localcluster/internal/hostnet"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
)

// fakeMachines records the calls. Its first node imports the bundle as soon as it boots.
type fakeMachines struct {
	cluster *Cluster
	calls   []string
}

func (m *fakeMachines) setUpNetwork(context.Context, *progress) error {
	m.calls = append(m.calls, "network")
	return nil
}

func (m *fakeMachines) boot(_ context.Context, addresses ...netip.Addr) (*inventory.Cluster, error) {
	m.calls = append(m.calls, fmt.Sprint("boot ", addresses))
	rec := m.cluster.initial
	marker := m.cluster.onDisk(rec.Nodes[0], paths.ImportedBundle)
	for _, dir := range []string{m.cluster.onDisk(rec.Nodes[0], paths.ContainerdRoot), filepath.Dir(marker)} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
	}
	return rec, os.WriteFile(marker, nil, 0o600)
}

func (m *fakeMachines) killAll(context.Context) error {
	m.calls = append(m.calls, "kill")
	return nil
}

func TestFirstBootReportsEachStepOnce(t *testing.T) {
	const networkSetUp = "set up network 10.5.0.0/24"
	for name, test := range map[string]struct {
		bundle       string
		workers      int
		steps, calls []string
	}{
		"no bundle": {workers: 1, steps: []string{networkSetUp, "start nodes"}, calls: []string{"network", "boot []"}},
		"shared bundle": {
			bundle: "bundle.tar", workers: 2,
			steps: []string{networkSetUp, "import images", "share images", "start nodes"},
			calls: []string{"network", "boot [10.5.0.2]", "kill", "boot []"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			network := hostnet.Network{Subnet: netip.MustParsePrefix("10.5.0.0/24")}
			c := &Cluster{
				store:   inventory.Store(t.TempDir()),
				initial: &inventory.Cluster{Name: "a", Bundle: test.bundle, Network: network, Nodes: inventory.Nodes("a", network, 1, test.workers)},
			}
			var steps []string
			p := &progress{report: func(e Event) {
				assert.NotEqual(t, StepWarning, e.Kind, e.Detail)
				if e.Kind == StepDone {
					steps = append(steps, e.Step)
				}
			}}
			host := &fakeMachines{cluster: c}
			_, err := c.firstBoot(t.Context(), p, host)
			require.NoError(t, err)
			assert.Equal(t, test.steps, steps)
			assert.Equal(t, test.calls, host.calls)

			next := &Cluster{store: c.store, initial: &inventory.Cluster{Name: "b", Bundle: test.bundle, Network: network, Nodes: inventory.Nodes("b", network, 1, 0)}}
			host = &fakeMachines{cluster: next}
			_, err = next.firstBoot(t.Context(), p, host)
			require.NoError(t, err)
			assert.Equal(t, []string{"network", "boot []"}, host.calls, "a second cluster imports nothing")
		})
	}
}
