//go:build linux && e2e

package localcluster_test

import (
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/pkg/localcluster"
)

func TestOnlyRootAndTheOwnerGiveAFirstConfig(t *testing.T) {
	const root, owner, other = 0, 65534, 65533
	h := newHost(t)
	t.Setenv("SUDO_UID", "65534")
	t.Setenv("SUDO_GID", "65534")
	c := h.create(localcluster.Options{Name: "b-owner", Workers: 1, Offline: true})
	node := c.Nodes()[0].Address.String()

	// The checkout may be closed to other users, or in a folder that nodes do not share, such as /tmp.
	dir, talosctl := filepath.Dir(h.store), filepath.Join(filepath.Dir(thole()), "talosctl")
	run(t, "cp", talosctl, dir)
	run(t, talosctl, "gen", "config", "b-owner", "https://"+node+":6443", "--output", dir, "--with-cluster-discovery=false")
	run(t, "chmod", "-R", "a+r", dir+"/controlplane.yaml", dir+"/talosconfig")
	as := func(uid uint32, args ...string) (string, error) {
		cmd := exec.Command(dir+"/talosctl", append([]string{"--nodes", node, "--endpoints", node}, args...)...)
		cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "TALOSCONFIG=" + dir + "/talosconfig"}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	apply, status := []string{"apply-config", "--insecure", "--file", "controlplane.yaml"}, []string{"get", "machinestatus", "--insecure"}

	// The owner stays who it was when someone else starts the cluster.
	t.Setenv("SUDO_UID", "65533")
	for _, restart := range []bool{false, true} {
		if restart {
			require.NoError(t, c.Stop(t.Context(), localcluster.StopOptions{Kill: true}))
			require.NoError(t, c.Start(t.Context(), localcluster.StartOptions{}))
		}
		out, err := as(other, apply...)
		require.Error(t, err)
		assert.Contains(t, out, "Unavailable")
		fromNode, err := exec.Command("nsenter", "--target", strconv.Itoa(c.Nodes()[1].PID), "--net", talosctl, "get", "machinestatus", "--insecure", "--nodes", node).CombinedOutput()
		require.Error(t, err, "another node")
		assert.Contains(t, string(fromNode), "Unavailable")
		for _, uid := range []uint32{root, owner} {
			out, err := as(uid, status...)
			require.NoError(t, err, out)
			assert.Contains(t, out, "maintenance")
		}
	}

	out, err := as(owner, apply...)
	require.NoError(t, err, out)
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		out, err := as(other, "version")
		assert.NoError(t, err, "any account may use a talosconfig: %s", out)
	}, patience, 20*often)
}
