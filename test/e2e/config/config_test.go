//go:build e2e

// Package config follows Talos's getting-started steps on a node without a config,
// and then changes that config in good ways and bad.
package config

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

type suite struct {
	*harness.Cluster
	ip, name string
}

func TestConfig(t *testing.T) {
	c := harness.Create(t, localcluster.Options{Name: "config", NoConfig: true})
	s := suite{Cluster: c, ip: c.IPs[0], name: c.Nodes()[0].Name}
	if !t.Run("getting started", s.gettingStarted) {
		return
	}
	t.Run("host changes", s.hostChanges)
	t.Run("registry", s.registry)
	t.Run("machine pods", s.machinePods)
	t.Run("dry run and try", s.dryRunAndTry)
	t.Run("unknown flag", s.unknownFlag)
	t.Run("crashing flag", s.crashingFlag)
	t.Run("harmful changes", s.harmfulChanges)
	if harness.Long {
		t.Run("crashing services", s.crashingServices)
		t.Run("snippet and flag", s.snippetAndFlag)
		t.Run("etcd never serves", s.etcdNeverServes)
		t.Run("trying again", s.tryingAgain)
		t.Run("kubelet cut off", s.kubeletCutOff)
	}
	t.Run("edit with a reboot", s.editWithReboot)
	t.Run("becoming a worker", s.becomingWorker)
}

func (s suite) gettingStarted(t *testing.T) {
	dir := t.TempDir()
	harness.Program("talosctl", "gen", "config", "first", "https://"+s.ip+":6443", "--kubernetes-version", release.KubernetesVersion, "--output-dir", dir).Run(t)
	assert.Contains(t, s.Talosctl(s.ip, "get", "machinestatus", "--insecure").Run(t), "maintenance")

	_, warnings, err := s.Talosctl(s.ip, "apply-config", "--insecure", "--file", filepath.Join(dir, "controlplane.yaml")).Outputs()
	assert.NoError(t, err)
	assert.Contains(t, warnings, "machine.install")

	s.Command("talosctl", "config", "merge", filepath.Join(dir, "talosconfig")).Run(t)
	s.Command("talosctl", "config", "endpoint", s.ip).Run(t)
	harness.Eventually(t, func(t *assert.CollectT) { s.Talosctl(s.ip, "bootstrap").Run(t) })
	s.Talosctl(s.ip, "kubeconfig", s.Kubeconfig()).Run(t)
	harness.Eventually(t, func(t *assert.CollectT) {
		s.Kubectl("wait", "--for=condition=Ready", "--timeout=10s", "node/"+s.name).Run(t)
	})

	// The other tests need a node that takes pods, on a disk that may be nearly full. This
	// goes first: disk pressure that began during another change would be blamed on it.
	s.Patch(t, s.ip, `machine: {kubelet: {extraConfig: {imageGCHighThresholdPercent: 100, evictionHard: {nodefs.available: 0%, imagefs.available: 0%}}}}`)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, s.Talosctl(s.ip, "get", "configevents").Run(t), "Passed")
	})
	// They also need it to have nothing to wait for: offline, the discovery service never answers.
	s.Patch(t, s.ip, `cluster: {allowSchedulingOnControlPlanes: true, discovery: {registries: {service: {disabled: true}}}}`)
	s.Settled(t, s.ip)
}
