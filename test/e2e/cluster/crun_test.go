//go:build e2e && long

package cluster

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

func TestCrunInPlaceOfRunc(t *testing.T) {
	crun, err := exec.LookPath("crun")
	if err != nil {
		t.Skip("this needs a crun on PATH that is newer than Debian 12's, such as conda-forge's")
	}
	c := harness.Create(t, localcluster.Options{Name: "crun"})
	node, ip := c.Nodes()[0], c.IPs[0]

	c.Talosctl(ip, "shutdown", "--force", "--wait=false").Run(t)
	harness.Eventually(t, func(t *assert.CollectT) { c.OnNode(ip, "busybox", "pidof", "containerd", "etcd").Fail(t) })
	// The node's /usr is an overlay, so the machine keeps its runc.
	c.OnNode(ip, "sh", "-ec", `while runc=$(command -v runc); do rm "$runc"; hash -r; done; test -x /usr/local/bin/crun || ln -s "$0" /usr/local/bin/crun`, crun).Run(t)
	// crun refuses a cgroup v1 host whose v2 tree has a controller.
	c.OnNode(ip, "sh", "-ec", "! mountpoint -q /sys/fs/cgroup/unified || umount /sys/fs/cgroup/unified").Run(t)
	c.Talosctl(ip, "reboot", "--wait", "--timeout", harness.Patience.String()).Run(t)

	harness.Eventually(t, func(t *assert.CollectT) { c.Kubectl("get", "--raw", "/readyz").Run(t) })
	c.ExpectPodNetwork(t, node.Name, node.Name)
	assert.Contains(t, c.OnNode(ip, "crun", "--root", "/run/thole/runc/k8s.io", "list").Run(t), "running")
}
