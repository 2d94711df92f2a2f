//go:build e2e

package cluster

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/test/e2e/harness"
)

// damagedState spoils each state file in turn, on the worker if it has that file.
func (s suite) damagedState(t *testing.T) {
	// The long test has the mirrors too.
	stateFiles := func(ip string) []string {
		return slices.DeleteFunc(s.DerivedFiles(t, ip, paths.State), func(file string) bool { return strings.Contains(file, ".mirror") })
	}
	workers := stateFiles(s.worker)
	// The static pod server's address is in the UIDs of the control plane's pods.
	controlPlanes := slices.DeleteFunc(stateFiles(s.controlPlane), func(file string) bool {
		return slices.Contains(workers, file) && filepath.Base(file) != "static-pod-server.json"
	})
	assert.Subset(t, workers, []string{paths.State + "/hostname.json", paths.State + "/kept-ledger.json", paths.State + "/api-server.pem"})

	for name, node := range map[string]struct {
		ip    string
		files []string
	}{"worker": {s.worker, workers}, "control plane": {s.controlPlane, controlPlanes}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s.Settled(t, node.ip)
			setAside := 0
			for i, file := range node.files {
				damage := harness.Damages[i%len(harness.Damages)]
				if !t.Run(filepath.Base(file)+" "+damage.Name, func(t *testing.T) {
					if s.DamageFile(t, node.ip, file, damage) {
						setAside++
					}
				}) {
					return
				}
			}
			assert.Positive(t, setAside)
		})
	}
}

func (s suite) healthyAfterDamage(t *testing.T) {
	s.Command("thole", "health", "--timeout", harness.Patience.String()).Run(t)
	s.ExpectWeb(t, "client", "server", "server")
}
