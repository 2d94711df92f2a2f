//go:build e2e

package harness

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/pkg/localcluster"
)

// ProcPath returns a path below /proc for a running node's PID 1, such as
// "root/var/lib/etcd" or "ns/net".
func (c *Cluster) ProcPath(ip, path string) string {
	for _, node := range c.Nodes() {
		if node.Address.String() == ip {
			return fmt.Sprintf("/proc/%d/%s", node.PID, path)
		}
	}
	return ""
}

// Crash is Signal with SIGKILL.
func (c *Cluster) Crash(ip, word string) bool { return c.Signal(ip, word, syscall.SIGKILL) }

// Signal signals the process on a node's network whose command line has the given
// word first or second, such as "etcd" or "agent". It reports whether there was one.
func (c *Cluster) Signal(ip, word string, signal syscall.Signal) bool {
	namespace, err := os.Readlink(c.ProcPath(ip, "ns/net"))
	if err != nil {
		return false
	}
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if theirs, _ := os.Readlink(dir + "/ns/net"); theirs != namespace {
			continue
		}
		line, _ := os.ReadFile(dir + "/cmdline")
		if args := strings.Split(string(line), "\x00"); len(args) > 1 && (filepath.Base(args[0]) == word || args[1] == word) {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			return syscall.Kill(pid, signal) == nil
		}
	}
	return false
}

// CutPower ends all of the nodes' processes at once.
func (c *Cluster) CutPower(t *testing.T, ips ...string) {
	t.Helper()
	require.NoError(t, c.Stop(t.Context(), localcluster.StopOptions{Nodes: addresses(ips), Kill: true}))
}

// RestorePower boots the nodes. If all then run, it waits until the cluster is ready.
func (c *Cluster) RestorePower(t *testing.T, ips ...string) {
	t.Helper()
	require.NoError(t, c.Start(t.Context(), localcluster.StartOptions{Nodes: addresses(ips), Timeout: Patience}))
}

func addresses(ips []string) []netip.Addr {
	var addrs []netip.Addr
	for _, ip := range ips {
		addrs = append(addrs, netip.MustParseAddr(ip))
	}
	return addrs
}
