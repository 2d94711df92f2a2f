//go:build e2e && vm

package vm_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
	"github.com/tholepin/thole/test/vm"
)

// TestMachine checks the features of the VM that the other tests rely on.
func TestMachine(t *testing.T) {
	m := vm.Launch(t, vm.Options{Hostname: "probe", Files: []string{harness.Root("LICENSE")}})
	cluster := harness.Create(t, localcluster.Options{Name: "machine", NoConfig: true})
	m.Attach(t, cluster)

	assert.Equal(t, "cgroup2fs", m.Command("stat", "-fc", "%T", "/sys/fs/cgroup").Run(t))
	assert.Equal(t, "why", m.Shell("echo why >&2; exit 3").Fail(t))
	large := strings.Repeat("0123456789", 100_000)
	m.WriteFile(t, "/root/kept/large", []byte(large))

	bootID := m.Command("cat", "/proc/sys/kernel/random/boot_id")
	for _, restart := range []func(*testing.T){m.Reboot, m.PowerCut} {
		before := bootID.Run(t)
		restart(t)
		assert.NotEqual(t, before, bootID.Run(t))
		assert.Equal(t, "probe", m.Command("uname", "-n").Run(t))
		assert.Contains(t, m.Command("cat", vm.Share+"/LICENSE").Run(t), "Mozilla")
		assert.True(t, large == m.Command("cat", "/root/kept/large").Run(t), "the file has changed")
		harness.Eventually(t, func(t *assert.CollectT) {
			m.Command("bash", "-c", ": </dev/tcp/"+cluster.IPs[0]+"/50000").Run(t)
		})
	}
}
