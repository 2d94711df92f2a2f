package kubelet

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

// checkpointsIn returns the checkpoints of a kubelet with these settings, moved to a folder.
func checkpointsIn(t *testing.T, dir, settings string) (all []checkpoint) {
	plan, findings := testconfig.Node(t, machine.TypeWorker, "machine: {kubelet: {"+settings+"}}").Plan()
	require.NoError(t, findings.Err())
	spec, _ := resources.RunService("kubelet", "", plan.Services[render.KubeletService])
	require.NoError(t, eachCheckpoint(spec, func(c checkpoint) error {
		c.Path, c.record = filepath.Join(dir, filepath.Base(c.Path)), filepath.Join(dir, filepath.Base(c.record))
		all = append(all, c)
		return nil
	}))
	return all
}

func TestDropsOnlyCheckpointsThatNoLongerFit(t *testing.T) {
	const (
		cpu, memory = "cpu_manager_state", "memory_manager_state"
		static      = "extraConfig: {cpuManagerPolicy: static, "
		pinned      = "extraConfig: {memoryManagerPolicy: Static, "
	)
	for _, c := range []struct{ one, other, dropped string }{
		{"", static + "kubeReserved: {cpu: 500m}}", cpu},
		{"", "extraArgs: {cpu-manager-policy: static}", cpu},
		{static + "kubeReserved: {cpu: 500m}}", static + "kubeReserved: {cpu: 1500m}}", cpu},
		{static + `reservedSystemCPUs: "0"}`, static + `reservedSystemCPUs: "1"}`, cpu},
		{static + "}", static + "}, extraArgs: {system-reserved: cpu=2}", cpu},
		{static + "}", static + `cpuManagerPolicyOptions: {strict-cpu-reservation: "true"}}`, cpu},
		{"", pinned + "}", memory},
		{pinned + "reservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]}", pinned + "reservedMemory: [{numaNode: 0, limits: {memory: 2Gi}}]}", memory},
		{"", "extraConfig: {kubeReserved: {cpu: 500m}}", ""},
		{static + "}", static + "maxPods: 50, kubeReserved: {memory: 1Gi}}", ""},
	} {
		for _, change := range [][2]string{{c.one, c.other}, {c.other, c.one}} {
			dir := t.TempDir()
			for _, before := range checkpointsIn(t, dir, change[0]) {
				require.NoError(t, before.recordIfUnknown())
				require.NoError(t, os.WriteFile(before.Path, []byte(`{"policyName":"`+before.Policy+`"}`), 0o600))
			}
			for _, after := range checkpointsIn(t, dir, change[1]) {
				require.NoError(t, after.recordIfUnknown())
				require.NoError(t, after.dropIfStale())
				assert.Equal(t, filepath.Base(after.Path) != c.dropped, files.Exists(after.Path), "%s after %q", after.Path, change)

				require.NoError(t, os.WriteFile(after.Path, []byte(`{"policyName":"`+after.Policy+`"}`), 0o600))
				require.NoError(t, after.dropIfStale())
				assert.FileExists(t, after.Path, "a restart keeps it")
			}
		}
	}
}

func TestReadsThePolicyOfACheckpointWithNoRecord(t *testing.T) {
	for content, kept := range map[string]bool{`{"policyName":"none"}`: true, `{"policyName":"static"}`: false, `{"policy`: false} {
		c := checkpointsIn(t, t.TempDir(), "")[0]
		require.NoError(t, os.WriteFile(c.Path, []byte(content), 0o600))
		require.NoError(t, c.dropIfStale())
		assert.Equal(t, kept, files.Exists(c.Path), content)
	}
}

func TestADamagedRecordCostsNoCheckpoint(t *testing.T) {
	c := checkpointsIn(t, t.TempDir(), "")[0]
	for _, damage := range []string{"", "garbage", c.digest()[:32]} {
		require.NoError(t, os.WriteFile(c.Path, []byte(`{"policyName":"none"}`), 0o600))
		require.NoError(t, os.WriteFile(c.record, []byte(damage), 0o600))
		require.NoError(t, c.dropIfStale())
		assert.FileExists(t, c.Path, "%q", damage)

		require.NoError(t, os.WriteFile(c.record, []byte(damage), 0o600))
		require.NoError(t, c.recordIfUnknown())
		_, known := c.recorded()
		assert.True(t, known, "%q", damage)
	}
}
