//go:build e2e && long

package faults

import (
	"path/filepath"
	"testing"

	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

// TestEveryFileDamaged corrupts, in turn, each file that the agent writes for itself and for the
// programs that it runs.
func TestEveryFileDamaged(t *testing.T) {
	c := harness.Create(t, localcluster.Options{Name: "damage", Workers: 1})
	t.Run("files", func(t *testing.T) {
		for n, ip := range c.IPs {
			t.Run(ip, func(t *testing.T) {
				t.Parallel()
				c.Settled(t, ip)
				for i, file := range c.DerivedFiles(t, ip, paths.State, paths.Boot, paths.KubeletConfig, paths.RuntimeConfig, paths.ControlPlane) {
					damage := harness.Damages[(i+n*len(harness.Damages)/2)%len(harness.Damages)]
					if !t.Run(filepath.Base(file)+" "+damage.Name, func(t *testing.T) { c.DamageFile(t, ip, file, damage) }) {
						return
					}
				}
			})
		}
	})
	c.Command("thole", "health", "--timeout", harness.Patience.String()).Run(t)
	c.ExpectPodNetwork(t, c.Nodes()[0].Name, c.Nodes()[1].Name)
}
