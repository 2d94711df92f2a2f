//go:build linux && e2e

package localcluster_test

import (
	"bufio"
	"context"
	"errors"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/pkg/localcluster"
)

func TestConcurrentCreates(t *testing.T) {
	newHost(t)
	names := []string{"b-one", "b-two", "b-two"}
	errs := make([]error, len(names))
	var group sync.WaitGroup
	for i, name := range names {
		group.Go(func() {
			_, errs[i] = localcluster.Create(t.Context(), maintenance(localcluster.Options{Name: name, Offline: true}))
		})
	}
	group.Wait()
	require.NoError(t, errs[0])
	require.ErrorIs(t, errors.Join(errs...), localcluster.ErrExists)

	clusters, err := localcluster.List()
	require.NoError(t, err)
	require.Len(t, clusters, 2)
	one, two := clusters[0], clusters[1]
	assert.ElementsMatch(t, []string{"10.5.0.0/24", "10.5.1.0/24"}, []string{one.CIDR().String(), two.CIDR().String()})
	_, err = localcluster.Create(t.Context(), maintenance(localcluster.Options{Name: "b-three", Offline: true, CIDR: netip.MustParsePrefix("10.5.0.0/16")}))
	assert.ErrorContains(t, err, `of cluster "b-one"`)

	require.NoError(t, one.Destroy(t.Context()))
	assert.ErrorIs(t, one.Destroy(t.Context()), localcluster.ErrNotFound)
	assert.NoError(t, ping(two, 0, two.Gateway()))
}

// The cluster is a NAT one, which changes the most; it has nowhere to route to.
func TestDestroyAfterKilledCreate(t *testing.T) {
	h := newHost(t, dropForwarding)
	before := h.snapshot()

	// Each round lets the create run until it has reported one more event, and
	// then for some time, so that the kills land all over its steps.
	for events := 1; events <= 5; events++ {
		for _, delay := range []time.Duration{0, 5, 15, 40, 100} {
			cmd := exec.Command(self(), "create", "b-killed", thole())
			cmd.Stderr = os.Stderr
			out, err := cmd.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())
			lines := bufio.NewScanner(out)
			for range events {
				require.True(t, lines.Scan())
			}
			time.AfterFunc(delay*time.Millisecond, func() { _ = cmd.Process.Kill() })
			_ = cmd.Wait()

			c, err := localcluster.Open("b-killed")
			require.NoError(t, err)
			require.NoError(t, c.Destroy(t.Context()))
			h.assertAsBefore(before)
			require.NoDirExists(t, h.store)
		}
	}
}

func TestStartAfterTheHostLostEverything(t *testing.T) {
	h := newHost(t)
	c := h.create(localcluster.Options{Name: "b-reboot", Offline: true})
	require.NoError(t, syscall.Kill(c.Nodes()[0].PID, syscall.SIGKILL))
	require.Eventually(t, func() bool { return c.Nodes()[0].PID == 0 }, patience, often)
	run(t, "busybox", "ip", "link", "delete", c.Bridge())
	run(t, "nft", "delete", "table", "inet", c.Bridge())

	require.NoError(t, c.Start(t.Context(), localcluster.StartOptions{}))
	assert.NoError(t, ping(c, 0, c.Gateway()))
	assert.Contains(t, run(t, "nft", "list", "tables"), c.Bridge())
}

func TestFailedCreate(t *testing.T) {
	h := newHost(t)
	binary := h.standIn()

	c, err := localcluster.Create(t.Context(), maintenance(localcluster.Options{Name: "b-crash", Binary: binary, Offline: true}))
	assert.ErrorContains(t, err, "the agent of b-crash-controlplane-1 keeps exiting")
	assert.ErrorContains(t, err, "the stand-in refuses to run")
	assert.Nil(t, c)
	assert.NoDirExists(t, h.store)

	c, err = localcluster.Create(t.Context(), maintenance(localcluster.Options{Name: "b-mute", Binary: binary, Offline: true, Keep: true, Timeout: 4 * time.Second}))
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "the stand-in keeps quiet")
	require.NotNil(t, c)
	assert.NotZero(t, c.Nodes()[0].PID)
}

func TestCommandLine(t *testing.T) {
	h := newHost(t)
	t.Setenv("SUDO_UID", "65534")
	t.Setenv("SUDO_GID", "65534")
	assert.Contains(t, run(t, thole(), "cluster", "create", "b-cli", "--offline", "--no-config", "--cidr", "10.6.0.0/28"), "b-cli-worker-1")

	err := exec.Command(thole(), "cluster", "exec", "b-cli", "--node", "10.6.0.3", "--", "sh", "-c", "exit 9").Run()
	assert.EqualError(t, err, "exit status 9")

	// The checkout may be closed to other users.
	binary := filepath.Join(filepath.Dir(h.store), "thole")
	run(t, "cp", thole(), binary)
	asUser := func(args ...string) string {
		cmd := exec.Command(binary, append([]string{"cluster"}, args...)...)
		cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		out, _ := cmd.CombinedOutput()
		return string(out)
	}
	assert.Contains(t, asUser("env", "b-cli"), "export KUBECONFIG="+h.store+"/b-cli/client/kubeconfig TALOSCONFIG=")
	assert.Equal(t, "65534\n", run(t, "stat", "-c", "%u", h.store+"/b-cli/client"))
	assert.Equal(t, 3, strings.Count(asUser("list", "-o", "json"), `"state": "running"`))
	assert.Contains(t, asUser("destroy", "b-cli"), "run it with sudo")

	run(t, thole(), "cluster", "destroy", "b-cli")
	assert.Contains(t, asUser("destroy", "b-cli"), `There is no cluster "b-cli"`)
}
