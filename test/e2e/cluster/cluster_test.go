//go:build e2e

// Package cluster tests the usual cluster, of one control plane and one worker,
// through its whole life.
package cluster

import (
	"testing"

	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

type suite struct {
	*harness.Cluster
	controlPlane, worker         string
	controlPlaneName, workerName string
}

func TestCluster(t *testing.T) {
	c := harness.Create(t, localcluster.Options{Name: "usual", Workers: 1, WorkerPatches: []string{
		`machine: {nodeLabels: {example.com/disk: fast}, nodeTaints: {example.com/slow: "yes:PreferNoSchedule"}}`,
	}})
	s := suite{Cluster: c, controlPlane: c.IPs[0], worker: c.IPs[1], controlPlaneName: c.Nodes()[0].Name, workerName: c.Nodes()[1].Name}

	t.Run("first start", s.firstStart)
	t.Run("workloads", s.workloads)
	t.Run("loaded image", s.loadedImage)
	t.Run("add-ons", s.addOns)
	t.Run("talosctl", s.talosctl)
	t.Run("roles", s.roles)
	t.Run("node metadata", s.nodeMetadata)
	t.Run("secrets at rest", s.secretsAtRest)
	t.Run("flag change", s.flagChange)
	t.Run("killed agent", s.killedAgent)
	t.Run("frozen and dead agent", func(t *testing.T) { c.ExpectWorkWithoutAgent(t, c.Nodes()[1], 0) })
	if harness.Long {
		t.Run("CPU policy", s.cpuPolicy)
		t.Run("damaged state", s.damagedState)
		t.Run("healthy after damage", s.healthyAfterDamage)
	}
	t.Run("service restart", s.serviceRestart)
	t.Run("power cut", s.powerCut)
	t.Run("shutdown and reboot", s.shutdownAndReboot)
	t.Run("reset", s.reset)
	if harness.Long {
		t.Run("moved API server", s.movedAPIServer)
	}
}
