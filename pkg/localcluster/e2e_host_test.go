//go:build linux && e2e

package localcluster_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/pkg/localcluster"
)

const (
	patience = 20 * time.Second
	often    = 10 * time.Millisecond
)

// host is the machine that a test runs on. The test fails if it leaves the machine changed.
type host struct {
	*testing.T
	store string
}

// newHost checks the host as it is after the set-up functions, once the test's
// clusters have been destroyed.
func newHost(t *testing.T, setUp ...func(*testing.T)) host {
	dir, err := os.MkdirTemp("/var/tmp", "thole-test-")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, 0o755))
	h := host{T: t, store: filepath.Join(dir, "clusters")}
	t.Setenv("THOLE_CLUSTER_DIR", h.store)

	// A new network namespace inherits the machine's setting.
	write(t, "/proc/sys/net/ipv4/ip_forward", "0")
	for _, f := range setUp {
		f(t)
	}
	before := h.snapshot()
	t.Cleanup(func() {
		h.destroyAll()
		h.assertAsBefore(before)
	})
	return h
}

func (h host) destroyAll() {
	clusters, err := localcluster.List()
	assert.NoError(h, err)
	for _, c := range clusters {
		assert.NoError(h, c.Destroy(context.Background()))
	}
	assert.NoError(h, localcluster.CleanImages(context.Background()))
}

func (h host) assertAsBefore(before map[string]string) {
	// A PID 1 that was never recorded exits by itself, a moment after its creator.
	assert.EventuallyWithT(h, func(t *assert.CollectT) { assert.Empty(t, h.processes()) }, patience, often)
	assert.Equal(h, before, h.snapshot())
}

// snapshot describes all that a cluster could leave behind, but for processes.
func (h host) snapshot() map[string]string {
	state := sysctls()
	links, err := net.Interfaces()
	require.NoError(h, err)
	for _, link := range links {
		state["link "+link.Name] = ""
	}
	state["rules"] = run(h.T, "nft", "--stateless", "list", "ruleset")
	for line := range strings.Lines(read(h.T, "/proc/self/mountinfo")) {
		if strings.Contains(line, h.store) {
			state["mount "+line] = ""
		}
	}
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.HasPrefix(entry.Name(), "thole-") {
			// Other packages' tests run beside these, with other names.
			if strings.Contains(entry.Name(), "-b-") {
				state["cgroup "+path] = ""
			}
			return fs.SkipDir
		}
		return nil
	})
	files, _ := os.ReadDir(h.store)
	for _, file := range files {
		state["file "+file.Name()] = ""
	}
	return state
}

func sysctls() map[string]string {
	values := map[string]string{}
	for _, pattern := range []string{
		"net/ipv4/ip_forward", "net/ipv[46]/conf/*/forwarding", "net/ipv4/conf/all/*", "net/bridge/*",
		"vm/overcommit_memory", "kernel/panic*", "kernel/keys/root_*", "kernel/hostname",
	} {
		paths, _ := filepath.Glob("/proc/sys/" + pattern)
		for _, path := range paths {
			if value, err := os.ReadFile(path); err == nil && !strings.Contains(path, "/thole") {
				values[path] = string(value)
			}
		}
	}
	return values
}

// processes lists those in a node's cgroup, or with a node's console open.
func (h host) processes() []string {
	var found []string
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		console, _ := os.Readlink(dir + "/fd/2")
		cgroup, _ := os.ReadFile(dir + "/cgroup")
		command, _ := os.ReadFile(dir + "/cmdline") // A zombie has none.
		inNode := bytes.Contains(cgroup, []byte("/thole-")) && bytes.Contains(cgroup, []byte("-b-"))
		if len(command) > 0 && (inNode || strings.HasPrefix(console, h.store)) {
			found = append(found, dir+" "+string(command))
		}
	}
	return found
}

// create makes a cluster in maintenance mode.
func (h host) create(opts localcluster.Options) *localcluster.Cluster {
	c, err := localcluster.Create(h.Context(), maintenance(opts))
	require.NoError(h, err)
	return c
}

func maintenance(opts localcluster.Options) localcluster.Options {
	if opts.Binary == "" {
		opts.Binary = thole()
	}
	if opts.Timeout == 0 {
		opts.Timeout = time.Minute
	}
	opts.NoConfig = true
	return opts
}

// standIn installs the test binary as thole, under /tmp, which nodes do not share.
func (h host) standIn() string {
	dir, err := os.MkdirTemp("/tmp", "thole-test-")
	require.NoError(h, err)
	h.Cleanup(func() { assert.NoError(h, os.RemoveAll(dir)) })
	require.NoError(h, os.MkdirAll(dir+"/libexec/thole", 0o755))
	for _, name := range []string{"containerd", "containerd-shim-runc-v2"} {
		require.NoError(h, os.WriteFile(dir+"/libexec/thole/"+name, []byte("a runtime"), 0o755))
	}
	run(h.T, "cp", self(), dir+"/thole")
	return dir + "/thole"
}

// sh runs a script in a node, and returns its output.
func sh(t require.TestingT, c *localcluster.Cluster, node int, script string) string {
	out, err := trySh(c, node, script)
	require.NoError(t, err, out)
	return out
}

func trySh(c *localcluster.Cluster, node int, script string) (string, error) {
	var out bytes.Buffer
	err := c.Exec(context.Background(), c.Nodes()[node].Address, localcluster.Command{Args: []string{"sh", "-ec", script}, Stdout: &out, Stderr: &out})
	return strings.TrimSpace(out.String()), err
}

// fetch connects from a node, and returns what the server says.
func fetch(c *localcluster.Cluster, node int, server netip.AddrPort) (string, error) {
	return trySh(c, node, "busybox nc -w 1 "+strings.Replace(server.String(), ":", " ", 1))
}

// ping reports whether a node gets an answer from an address.
func ping(c *localcluster.Cluster, node int, to netip.Addr) error {
	out, err := trySh(c, node, "busybox ping -c 1 -W 2 "+to.String())
	if err != nil {
		return errors.New(out)
	}
	return nil
}

func run(t *testing.T, name string, args ...string) string {
	var stderr bytes.Buffer
	cmd := exec.Command(name, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	return string(out)
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.TrimSpace(string(data))
}

func write(t *testing.T, path, text string) {
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
}
