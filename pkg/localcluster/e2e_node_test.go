//go:build linux && e2e

package localcluster_test

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/pkg/localcluster"
)

// agentPID prints the id of the process that PID 1 supervises.
const agentPID = `for p in /proc/[0-9]*; do if [ "$(tr '\0' '\n' <$p/cmdline | sed -n 2p)" = agent ]; then echo ${p#/proc/}; fi; done 2>/dev/null`

func TestNode(t *testing.T) {
	h := newHost(t)
	before := sysctls()
	c := h.create(localcluster.Options{Name: "b-node", Workers: 1, Offline: true})
	nodes := c.Nodes()

	t.Run("has its own identity", func(t *testing.T) {
		assert.Equal(t, "b-node-controlplane-1", sh(t, c, 0, "uname -n"))
		assert.Equal(t, "b-node-worker-1", sh(t, c, 1, "cat /etc/hostname"))
		assert.Contains(t, sh(t, c, 1, "busybox ip -4 address show eth0"), "10.5.0.3/24")
		assert.Contains(t, sh(t, c, 1, "busybox ip route"), "default via 10.5.0.1 dev eth0")
		assert.Equal(t, "nameserver 10.5.0.1", sh(t, c, 1, "cat /etc/resolv.conf"))
		assert.NotEqual(t, sh(t, c, 0, "cat /etc/machine-id"), sh(t, c, 1, "cat /etc/machine-id"))
		assert.NoError(t, ping(c, 0, nodes[1].Address))
	})

	t.Run("changes only its own files and sysctls", func(t *testing.T) {
		sh(t, c, 0, "test ! -e /run/systemd; test ! -e "+h.store)
		for _, dir := range []string{"/etc", "/opt", "/usr", "/var", "/run", "/tmp", "/dev/shm"} {
			sh(t, c, 0, "touch "+dir+"/b-node-mark")
			sh(t, c, 1, "test ! -e "+dir+"/b-node-mark")
			assert.NoFileExists(t, dir+"/b-node-mark")
		}
		for name, want := range map[string]string{
			"vm/overcommit_memory": "1", "vm/panic_on_oom": "0", "kernel/panic": "10", "kernel/panic_on_oops": "1",
			"kernel/keys/root_maxkeys": "1000000", "kernel/keys/root_maxbytes": "25000000",
		} {
			assert.Equal(t, "tmpfs\n"+want, sh(t, c, 0, fmt.Sprintf("stat -f -c %%T /proc/sys/%[1]s; cat /proc/sys/%[1]s", name)))
		}
		assert.Equal(t, before, sysctls())
	})

	t.Run("exec enters every namespace and cgroup", func(t *testing.T) {
		for _, kind := range []string{"net", "mnt", "pid", "uts", "ipc", "cgroup"} {
			node, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", nodes[1].PID, kind))
			require.NoError(t, err)
			ours, err := os.Readlink("/proc/self/ns/" + kind)
			require.NoError(t, err)
			assert.Equal(t, node, sh(t, c, 1, "readlink /proc/self/ns/"+kind))
			assert.NotEqual(t, ours, node)
		}
		cgroups := sh(t, c, 1, "cat /proc/self/cgroup")
		assert.Equal(t, sh(t, c, 1, "cat /proc/1/cgroup"), cgroups)
		assert.NotContains(t, cgroups, "thole", "the node's cgroup is the root of its namespace")
		assert.Contains(t, read(t, fmt.Sprintf("/proc/%d/cgroup", nodes[1].PID)), "b-node-worker-1")
	})

	t.Run("exec passes streams and status", func(t *testing.T) {
		var stdout, stderr bytes.Buffer
		for want, args := range map[int][]string{
			7: {"sh", "-c", "cat; echo err >&2; exit 7"}, 137: {"sh", "-c", "kill -9 $$"}, 127: {"no-such-program"},
		} {
			err := c.Exec(t.Context(), nodes[0].Address, localcluster.Command{Args: args, Stdin: strings.NewReader("in"), Stdout: &stdout, Stderr: &stderr})
			var exit *localcluster.ExitError
			require.ErrorAs(t, err, &exit)
			assert.Equal(t, want, exit.Code)
		}
		assert.Equal(t, "in", stdout.String())
		assert.Contains(t, stderr.String(), "err\n")

		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		assert.ErrorIs(t, c.Exec(ctx, nodes[0].Address, localcluster.Command{Args: []string{"sleep", "600"}}), context.DeadlineExceeded)
		assert.ErrorContains(t, c.Exec(t.Context(), c.Gateway(), localcluster.Command{Args: []string{"true"}}), "no node has the address")
	})

	t.Run("PID 1 restarts the agent alone, and reaps orphans", func(t *testing.T) {
		orphan := sh(t, c, 0, "setsid sleep 600 >/dev/null 2>&1 & echo $!")
		old := sh(t, c, 0, agentPID)
		sh(t, c, 0, "kill -9 "+old)
		require.EventuallyWithT(t, func(t *assert.CollectT) { assert.NotContains(t, []string{"", old}, sh(t, c, 0, agentPID)) }, patience, often)
		assert.Contains(t, sh(t, c, 0, "cat /var/log/thole/console.log"), "SIGKILL")

		sh(t, c, 0, "kill "+orphan)
		require.EventuallyWithT(t, func(t *assert.CollectT) { sh(t, c, 0, "test ! -e /proc/"+orphan) }, patience, often)
	})

	t.Run("keeps its disk across a stop", func(t *testing.T) {
		id := sh(t, c, 1, "cat /etc/machine-id")
		for _, kill := range []bool{false, true} {
			sh(t, c, 1, `rm -f /var/told /run/armed; touch /var/kept /etc/kept /run/lost
				setsid sh -c 'trap "touch /var/told; exit" TERM; touch /run/armed; sleep 600 & wait' >/dev/null 2>&1 &`)
			require.EventuallyWithT(t, func(t *assert.CollectT) { sh(t, c, 1, "test -e /run/armed") }, patience, often)

			only := []netip.Addr{nodes[1].Address}
			require.NoError(t, c.Stop(t.Context(), localcluster.StopOptions{Nodes: only, Kill: kill}))
			assert.Equal(t, []int{nodes[0].PID, 0}, []int{c.Nodes()[0].PID, c.Nodes()[1].PID})
			_, err := trySh(c, 1, "true")
			assert.ErrorContains(t, err, "the node is stopped")

			require.NoError(t, c.Start(t.Context(), localcluster.StartOptions{Nodes: only}))
			assert.Equal(t, id, sh(t, c, 1, "test -e /var/kept; test -e /etc/kept; test ! -e /run/lost; cat /etc/machine-id"))
			_, err = trySh(c, 1, "test -e /var/told")
			assert.Equal(t, kill, err != nil, "only a power cut gives no notice")
			assert.NoError(t, ping(c, 0, nodes[1].Address))
		}
	})

	// What a kubelet leaves for the destroy: mounts, and nested cgroups with a frozen process.
	sh(t, c, 0, `mkdir /var/volume; mount -t tmpfs volume /var/volume
		setsid sleep 600 >/dev/null 2>&1 &
		top=/sys/fs/cgroup; [ -d $top/freezer ] && top=$top/freezer
		mkdir -p $top/pods/one; echo $! >$top/pods/one/cgroup.procs
		[ ! -e $top/pods/one/freezer.state ] || echo FROZEN >$top/pods/one/freezer.state`)
}

func TestFilesInPlacesThatNodesDoNotShare(t *testing.T) {
	h := newHost(t)
	binary, bundle := h.standIn(), filepath.Join(filepath.Dir(h.store), "bundle.tar")
	write(t, bundle, "images")
	c := h.create(localcluster.Options{Name: "b-files", Binary: binary, Bundle: bundle, Offline: true})

	assert.Equal(t, "imagesa runtime", sh(t, c, 0, fmt.Sprintf("cat %s %s/libexec/thole/containerd", bundle, filepath.Dir(binary))))
	assert.Equal(t, binary+" agent --shared-kernel --maintenance-from 10.5.0.1/32 --bundle "+bundle,
		sh(t, c, 0, `tr '\0' ' ' </proc/`+sh(t, c, 0, agentPID)+"/cmdline"))

	require.NoError(t, c.Stop(t.Context(), localcluster.StopOptions{Kill: true}))
	require.NoError(t, os.Remove(bundle))
	assert.ErrorContains(t, c.Start(t.Context(), localcluster.StartOptions{}), bundle+": no such file")

	write(t, bundle, "other images")
	require.NoError(t, c.Start(t.Context(), localcluster.StartOptions{}))
	assert.Equal(t, "other images", sh(t, c, 0, "cat "+bundle))
}
