//go:build linux

package localcluster

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
)

func TestBadOptionsAreRefusedBeforeAnyChange(t *testing.T) {
	store := t.TempDir() + "/clusters"
	t.Setenv("THOLE_CLUSTER_DIR", store)
	for want, change := range map[string]func(*Options){
		"lower-case":         func(o *Options) { o.Name = "../etc" },
		"binary is not set":  func(o *Options) { o.Binary = "" },
		"nodes is negative":  func(o *Options) { o.Workers = -1 },
		"at most 999":        func(o *Options) { o.Workers = 999 },
		"timeout":            func(o *Options) { o.Timeout = -time.Second },
		"too small":          func(o *Options) { o.Workers, o.CIDR = 1, netip.MustParsePrefix("10.5.0.0/30") },
		"write it like":      func(o *Options) { o.KubernetesVersion = "1.34" },
		"have no effect":     func(o *Options) { o.NoConfig, o.WorkerPatches = true, []string{"machine: {}"} },
		"read config patch ": func(o *Options) { o.Patches = []string{"machine: ["} },
	} {
		opts := Options{Name: "a", Binary: "absent", Offline: true}
		change(&opts)
		_, err := Create(t.Context(), opts)
		assert.ErrorContains(t, err, want)
	}
	assert.NoDirExists(t, store)

	_, err := Open("a")
	assert.ErrorIs(t, err, ErrNotFound)
}

func TestTalosconfigWithoutItsContextIsNamed(t *testing.T) {
	c := &Cluster{store: inventory.Store(t.TempDir()), initial: &inventory.Cluster{Name: "a"}}
	require.NoError(t, os.MkdirAll(filepath.Dir(c.Talosconfig()), 0o700))
	for _, text := range []string{"", "context: a", "{context: a, contexts: {a: null}}", "{context: a, contexts: {b: {}}}"} {
		require.NoError(t, os.WriteFile(c.Talosconfig(), []byte(text), 0o600))
		_, err := c.member(inventory.Node{})
		assert.ErrorContains(t, err, "read "+c.Talosconfig(), "for %q", text)
	}
}

func TestExplain(t *testing.T) {
	excerpt := func(node, path string) string { return "\n" + node + path }
	reports := []report{
		{node: "content"},
		{node: "cp", waits: []resources.Wait{
			{Reason: "etcd exited", Failing: true, Service: "etcd"}, {Reason: "waiting for etcd"}, {Reason: "bad manifest", Failing: true},
		}},
		{node: "worker", unreachable: true},
	}
	assert.Equal(t, "cp: etcd exited", rootCause(reports))
	assert.Equal(t, `

Root cause: cp: etcd exited
      Also: cp: bad manifest
      Also: worker: its API does not answer
cp/var/log/thole/etcd.log
cp/var/log/thole/machined.log`, explain(reports, excerpt))
	assert.Equal(t, "\ncontent/var/log/thole/kubelet.log", explain(reports[:1], excerpt))
}

func TestRelevantLines(t *testing.T) {
	noise := strings.Repeat("noise\n", 100)
	assert.Empty(t, relevantLines("\n"))
	assert.Equal(t, "last", relevantLines(noise + "last\n")[excerptLines-1])
	assert.Equal(t, "panic: second", relevantLines("panic: first\n" + noise + "panic: second\n" + noise)[0])
	assert.Len(t, relevantLines(strings.Repeat("x", 5000))[0], excerptWidth+len("..."))
}

func TestFanOut(t *testing.T) {
	stream := strings.Repeat("x", 1<<20)
	got := make([]int64, 3)
	require.NoError(t, fanOut(t.Context(), strings.NewReader(stream), 3, func(_ context.Context, i int, r io.Reader) (err error) {
		got[i], err = io.Copy(io.Discard, io.LimitReader(r, int64(i)<<19))
		return err
	}))
	assert.Equal(t, []int64{0, 1 << 19, 1 << 20}, got, "one that stops early does not block the others")

	stuck, w := io.Pipe()
	defer w.Close()
	refused := errors.New("refused")
	assert.Equal(t, refused, fanOut(t.Context(), stuck, 2, func(_ context.Context, i int, r io.Reader) error {
		if i == 1 {
			return refused
		}
		_, err := io.ReadAll(r)
		return err
	}))
}
