//go:build e2e

package harness

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/resources"
)

// Damage is one way to corrupt a file.
type Damage struct {
	Name  string
	apply func(path string, content []byte) error
}

func replacedBy(text string) func(string, []byte) error {
	return func(path string, _ []byte) error { return os.WriteFile(path, []byte(text), 0o600) }
}

// Damages are the ways in which DamageFile can corrupt a file.
var Damages = []Damage{
	{"empty", replacedBy("")},
	{"cut short", func(path string, content []byte) error { return os.WriteFile(path, content[:len(content)/2], 0o600) }},
	{"garbage", replacedBy("\xff\x00\x07{[garbage")},
	{"of the wrong type", replacedBy(`[{"other": 1}]`)},
	{"a directory", func(path string, _ []byte) error { return errors.Join(os.Remove(path), os.Mkdir(path, 0o700)) }},
	{"gone", func(path string, _ []byte) error { return os.Remove(path) }},
}

// DerivedFiles returns the files in a node's folders that its agent can recreate. That leaves out
// the config, the record of its changes, and etcd's state.
func (c *Cluster) DerivedFiles(t *testing.T, ip string, dirs ...string) []string {
	t.Helper()
	var found []string
	root := c.ProcPath(ip, "root")
	for _, dir := range dirs {
		require.NoError(t, filepath.WalkDir(root+dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			for _, prefix := range []string{".", "config.", "staged.", "rollout", "etcd-"} {
				if dir == paths.State && strings.HasPrefix(entry.Name(), prefix) {
					return nil
				}
			}
			found = append(found, strings.TrimPrefix(path, root))
			return nil
		}))
	}
	return found
}

// running is the part of a node's state that a damaged file must not change.
type running struct {
	Containers           map[string]string
	Services             []string
	Identity, StaticPods string
}

func (c *Cluster) running(t require.TestingT, ip string) running {
	return running{
		Containers: c.Containers(t, ip), Services: c.PIDs(t, ip, "containerd", "etcd", "kubelet", "kubeprism"),
		Identity: c.Spec(t, ip, "nodename", "nodename", ".nodename") + " " + c.Spec(t, ip, "identity", "local", ".nodeId") + " " + c.Spec(t, ip, "boots", "current", ".id"),
		// The specs are compared too, because a changed spec restarts its pod only later.
		StaticPods: c.Talosctl(ip, "get", "staticpods", "-o", "jsonpath={.spec}").Run(t),
	}
}

// DamageFile corrupts a file of a settled node while its agent is down. It expects the next agent
// to serve the API, to recreate the file, and to restart nothing. It reports whether the agent set
// the file aside, in which case there must be a Diagnostic.
func (c *Cluster) DamageFile(t *testing.T, ip, file string, damage Damage) (setAside bool) {
	t.Helper()
	// Another test may be killing the control plane's agent, which would otherwise forward the calls.
	c = &Cluster{Cluster: c.Cluster, IPs: c.IPs, direct: true}
	before, agent, path := c.running(t, ip), c.AgentPID(t, ip), c.ProcPath(ip, "root"+file)
	require.True(t, c.Signal(ip, "agent", syscall.SIGSTOP))
	content, err := os.ReadFile(path)
	err = errors.Join(err, damage.apply(path, content))
	damaged, _ := os.ReadFile(path) // A directory, or a file that is gone, reads as nil.
	require.True(t, c.Crash(ip, "agent"))
	require.NoError(t, err)

	Eventually(t, func(t *assert.CollectT) { assert.NotEqual(t, agent, c.AgentPID(t, ip)) })
	c.Settled(t, ip)
	Eventually(t, func(t *assert.CollectT) {
		rebuilt, err := os.ReadFile(path)
		require.NoError(t, err)
		// A file that has lost only white space is still valid, and need not be rewritten.
		if !bytes.Equal(bytes.TrimSpace(content), bytes.TrimSpace(damaged)) {
			assert.NotEqual(t, string(damaged), string(rebuilt))
		}
	})
	require.Equal(t, before, c.running(t, ip))

	if _, err := os.Lstat(path + store.DamagedSuffix); err != nil {
		return false
	}
	Eventually(t, func(t *assert.CollectT) {
		remedy := c.Spec(t, ip, "diagnostics", filepath.Base(file)+resources.DamagedStateSuffix, ".details")
		assert.Contains(t, remedy, "delete "+file+store.DamagedSuffix)
	})
	require.NoError(t, os.RemoveAll(path+store.DamagedSuffix))
	return true
}
