//go:build e2e

package cluster

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/test/e2e/harness"
)

// addOns does to the worker what add-ons and a host's other software do.
func (s suite) addOns(t *testing.T) {
	shell := func(script string) harness.Command { return s.OnNode(s.worker, "sh", "-ec", script) }
	const (
		sameSockets = "test /run/containerd/containerd.sock -ef /run/thole/containerd.sock; test /run/nri/nri.sock -ef /run/thole/nri.sock"
		cniFile     = "/etc/cni/net.d/09-thole.conflist"
		// The sysctl belongs to the node's network namespace.
		reserved = "/proc/sys/net/ipv4/ip_local_reserved_ports"
	)
	shell(sameSockets).Run(t)
	shell("cd /opt/cni/bin; for plugin in bridge host-local loopback portmap; do ./$plugin --version; done").Run(t)

	// The chained plugin passes on the result of the one before it. The changed MTU shows when
	// the agent has next looked at the file.
	shell(`cat >/opt/cni/bin/chained <<'END'
#!/bin/sh
touch /run/chained-ran
test "$CNI_COMMAND" != ADD || sed 's/.*"prevResult"://; s/,"type":"chained"}$//'
END
chmod +x /opt/cni/bin/chained
sed -i 's/^  ]$/,{"type":"chained"}]/; s/"mtu": [0-9]*/"mtu": 1234/' ` + cniFile + `
echo 40000 >` + reserved + `
mkdir -p /etc/containerd/conf.d
printf '[plugins."io.containerd.cri.v1.runtime"]\nmax_container_log_line_size = 12345\n' >/etc/containerd/conf.d/add-on.toml`).Run(t)
	s.Talosctl(s.worker, "service", "containerd", "restart").Run(t)

	harness.Eventually(t, func(t *assert.CollectT) {
		assert.NotContains(t, shell("cat "+cniFile).Run(t), "1234")
		assert.Equal(t, "40000,50000-50001", shell("cat "+reserved).Run(t))
		assert.Contains(t, s.Talosctl(s.worker, "get", "notices").Run(t), `set it to "40000"`)
		shell("grep -q 12345 /var/lib/thole/runtime/containerd.toml; " + sameSockets).Run(t)
	})
	s.WebPod(t, "chained", s.workerName)
	shell("test -e /run/chained-ran").Run(t)
	s.Kubectl("delete", "pod", "chained").Run(t)
	s.Settled(t, s.worker)
}
