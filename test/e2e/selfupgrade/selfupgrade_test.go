//go:build e2e && long

// Package selfupgrade_test upgrades Thole itself with stock talosctl.
package selfupgrade_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

const crashing, hanging = "v98.0.1", "v98.0.2"

type suite struct {
	*harness.Cluster
	controlPlane, worker string
	// installed is the version of bin/thole.
	installed string
}

func TestTholeUpgradesItself(t *testing.T) {
	c := harness.Create(t, localcluster.Options{Name: "selfupgrade", Workers: 1})
	s := suite{Cluster: c, controlPlane: c.IPs[0], worker: c.IPs[1]}
	s.installed = s.release(t, s.worker, ".running")
	c.Load(t, harness.NextRelease(t), harness.BrokenRelease(t, crashing, "exit 3"), harness.BrokenRelease(t, hanging, "exec sleep 3600"))
	c.ExpectPodNetwork(t, c.Nodes()[0].Name, c.Nodes()[1].Name)
	onWorker := c.Containers(t, s.worker)

	// The worker's watchdog needs five minutes, in which the control plane has its tests.
	c.Talosctl(s.worker, "upgrade", "--wait=false", "--image", release.Image(hanging)).Run(t)
	t.Run("refusals", s.refusals)
	t.Run("an upgrade and a rollback", s.upgradeAndRollback)
	t.Run("a release that crashes", s.crash)
	t.Run("an agent that is killed on trial", s.killed)
	t.Run("a newer client", s.newerClient)

	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Contains(t, s.release(t, s.worker, ".failure"), "Thole "+hanging+" did not pass its trial")
	}, 6*time.Minute, time.Second)
	c.Settled(t, s.worker)
	for name, pid := range onWorker {
		if strings.HasPrefix(name, "default/") {
			assert.Equal(t, pid, c.Containers(t, s.worker)[name], name)
		}
	}
}

func (s suite) release(t require.TestingT, ip, field string) string {
	return s.Spec(t, ip, "tholereleases", "agent", field)
}

// awaitRelease waits until the control plane runs a version that is not on trial.
func (s suite) awaitRelease(t *testing.T, version string) {
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, "running", s.Spec(t, s.controlPlane, "machinestatus", "machine", ".stage"))
		assert.Equal(t, version, s.release(t, s.controlPlane, ".running"))
	})
	s.Settled(t, s.controlPlane)
}

func (s suite) upgrade(version string, flags ...string) harness.Command {
	return s.Talosctl(s.controlPlane, append([]string{"upgrade", "--timeout", "4m", "--image", release.Image(version)}, flags...)...)
}

func (s suite) refusals(t *testing.T) {
	assert.Contains(t, s.upgrade("v97.0.0").Fail(t), "in a registry or in the node's bundle")
	assert.Contains(t, s.Talosctl(s.controlPlane, "upgrade", "--image", release.ToolboxImage).Fail(t), "give --image a release of Thole")
	assert.Contains(t, s.Talosctl(s.controlPlane, "rollback").Fail(t), "there is no earlier release")
}

func (s suite) upgradeAndRollback(t *testing.T) {
	containers, services := s.Containers(t, s.controlPlane), s.PIDs(t, s.controlPlane, "etcd", "kubelet", "kubeprism")
	s.upgrade(harness.NextVersion).Run(t)
	assert.Equal(t, s.installed, s.release(t, s.controlPlane, ".previous"), "talosctl returns only after the trial")
	assert.Contains(t, s.Talosctl(s.controlPlane, "version").Run(t), harness.NextVersion)
	assert.Regexp(t, `/var/lib/thole/releases/\S+/containerd --config`, s.Talosctl(s.controlPlane, "processes").Run(t))
	assert.Len(t, s.PIDs(t, s.controlPlane, "containerd"), 1)

	agent := s.AgentPID(t, s.controlPlane)
	require.True(t, s.Crash(s.controlPlane, "agent"))
	harness.Eventually(t, func(t *assert.CollectT) { assert.NotEqual(t, agent, s.AgentPID(t, s.controlPlane)) })
	s.awaitRelease(t, harness.NextVersion)

	s.Talosctl(s.controlPlane, "rollback").Run(t)
	s.awaitRelease(t, s.installed)
	harness.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, containers, s.Containers(t, s.controlPlane)) })
	assert.Equal(t, services, s.PIDs(t, s.controlPlane, "etcd", "kubelet", "kubeprism"))
	s.ExpectWeb(t, "client", "server", "server")
}

func (s suite) crash(t *testing.T) {
	assert.Contains(t, s.upgrade(crashing).Fail(t), "Thole "+crashing+" did not pass its trial, and "+s.installed+" has returned")
	s.awaitRelease(t, s.installed)
	assert.Empty(t, s.Talosctl(s.controlPlane, "get", "diagnostics", "-o", "jsonpath={.spec}").Run(t))
	assert.NotContains(t, s.OnNode(s.controlPlane, "sh", "-c", "head -qc 9 /var/lib/thole/releases/*/bin/thole").Run(t), "#!/bin/sh", "its files are removed")
}

func (s suite) killed(t *testing.T) {
	s.upgrade(harness.NextVersion, "--wait=false").Run(t)
	harness.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, "true", s.release(t, s.controlPlane, ".onTrial")) })
	assert.Contains(t, s.upgrade(crashing, "--wait=false").Fail(t), "the trial of another release has not ended")
	require.True(t, s.Crash(s.controlPlane, "agent"))
	s.awaitRelease(t, s.installed)
	assert.Contains(t, s.release(t, s.controlPlane, ".failure"), "did not pass its trial")
}

// newerClient has the node report Talos 1.14, with which that client drains and reboots it unless told otherwise.
func (s suite) newerClient(t *testing.T) {
	s.OnNode(s.controlPlane, "sh", "-c", "mkdir -p /etc/thole; echo 'talos-version: 1.14' >/etc/thole/agent.yaml").Run(t)
	require.True(t, s.Crash(s.controlPlane, "agent"))
	harness.Eventually(t, func(t *assert.CollectT) { assert.Contains(t, s.Talosctl(s.controlPlane, "version").Run(t), "v1.14.") })
	s.Settled(t, s.controlPlane)
	upgrade := func(version string, flags ...string) harness.Command {
		return s.Command("talosctl-1.14", append([]string{"--nodes", s.controlPlane, "upgrade", "--timeout", "4m", "--image", release.Image(version)}, flags...)...)
	}

	assert.Contains(t, upgrade(crashing, "--legacy").Fail(t), "did not pass its trial")
	s.awaitRelease(t, s.installed)
	upgrade(harness.NextVersion).Run(t)
	assert.Equal(t, harness.NextVersion, s.release(t, s.controlPlane, ".running"))
	assert.Equal(t, s.installed, s.release(t, s.controlPlane, ".previous"))
}
