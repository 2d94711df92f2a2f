//go:build e2e && vm

package vm_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/test/e2e/harness"
	"github.com/tholepin/thole/test/vm"
)

const limitedPodOfLocalCluster = `{apiVersion: v1, kind: Pod, metadata: {name: limited}, spec: {containers: [
	{name: main, image: %q, command: [sleep, "3600"], resources: {limits: {memory: 64Mi, cpu: 500m}}}]}}`

// TestLocalCluster makes a local cluster on a host with cgroup v2 and systemd.
func TestLocalCluster(t *testing.T) {
	m := vm.Start(t, vm.Options{Files: []string{harness.Root("bin/thole.deb"), harness.Root("bin/bundle.tar"), harness.Root("bin/kubectl")}})
	m.Command("dpkg", "--install", vm.Share+"/thole.deb").Run(t)
	client := func(script string) vm.Command {
		return m.Shell(`PATH=$PATH:` + vm.Share + `; eval "$(thole cluster env)"; ` + script)
	}
	traces := m.Shell(`find /sys/fs/cgroup -name 'thole*' -o -name 'kubepods*'; systemctl list-units --all --no-legend 'thole*'
		ls /sys/class/net; nft list tables; cat /proc/sys/vm/overcommit_memory /proc/sys/kernel/panic`)
	before := traces.Run(t)

	t.Cleanup(func() {
		if t.Failed() {
			state, _ := m.Shell(`cd /var/lib/thole-clusters/thole/nodes/*/var/log; top -bn1 | head -n 20; tail -n 15 thole/*.log pods/*/*/*.log | cut -c-400`).Try()
			t.Log(state)
		}
	})
	_, progress, err := m.Command("thole", "cluster", "create", "--offline", "--workers", "0", "--keep", "--bundle", vm.Share+"/bundle.tar").Outputs()
	require.NoError(t, err, progress)
	t.Log(progress)
	client("thole health").Run(t)
	assert.Equal(t, "yes", m.Command("systemctl", "show", "--value", "--property", "Delegate", "thole-*.scope").Run(t))
	assert.Equal(t, "0", m.Command("sysctl", "-n", "net.bridge.bridge-nf-call-iptables").Run(t), "the host's bridges stay unfiltered")
	assert.Equal(t, "0::/init", client("thole cluster exec -- cat /proc/self/cgroup").Run(t))

	harness.Eventually(t, func(t *assert.CollectT) {
		client("kubectl apply -f -").With(fmt.Sprintf(limitedPodOfLocalCluster, release.ToolboxImage)).Run(t)
	})
	client("kubectl wait --for=condition=Ready --timeout=3m pod/limited").Run(t)
	// A reload is when systemd takes back controllers that it has not delegated.
	m.Command("systemctl", "daemon-reload").Run(t)
	assert.Equal(t, "67108864\n50000 100000", client("kubectl exec limited -- cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/cpu.max").Run(t))
	assert.Regexp(t, `(?m)10\.96\.0\.1$`, client("kubectl exec limited -- nslookup -type=a kubernetes.default.svc.cluster.local").Run(t))

	// The next boot asks systemd for a scope of the same name.
	m.Shell("thole cluster stop --kill; thole cluster start").Run(t)
	m.Command("thole", "cluster", "destroy").Run(t)
	harness.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, before, traces.Run(t)) })
}
