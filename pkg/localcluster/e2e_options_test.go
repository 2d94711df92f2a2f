//go:build linux && e2e

package localcluster_test

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/pkg/localcluster"
)

func loopbackUp(t *testing.T) { run(t, "busybox", "ip", "link", "set", "lo", "up") }

func TestMountsAndAPrivateRoot(t *testing.T) {
	h := newHost(t)
	shared := t.TempDir()
	write(t, shared+"/file", "from the host")
	home, err := os.MkdirTemp("/home", "thole-test-")
	require.NoError(t, err)
	defer os.RemoveAll(home)
	mounts := []localcluster.Mount{{Host: shared, Node: "/thole-test-data"}, {Host: shared, Node: home + "/new/ro", ReadOnly: true}, {Host: shared + "/file", Node: "/tmp/file"}}

	for _, private := range []bool{false, true} {
		write(t, home+"/secret", "mine")
		c := h.create(localcluster.Options{Name: "b-mounts", Offline: true, Mounts: mounts, Private: private})
		for range 2 {
			assert.Equal(t, strings.Repeat("from the host", 3), sh(t, c, 0, "cat /thole-test-data/file /tmp/file "+home+"/new/ro/file"))
			sh(t, c, 0, "! touch "+home+"/new/ro/x 2>/dev/null; echo back >/thole-test-data/answer; head -c 1 /dev/urandom >/dev/null")
			assert.Equal(t, "back", read(t, shared+"/answer"))
			_, err = trySh(c, 0, "cat "+home+"/secret")
			assert.Equal(t, private, err != nil)
			require.NoError(t, errors.Join(c.Stop(t.Context(), localcluster.StopOptions{Kill: true}), c.Start(t.Context(), localcluster.StartOptions{})))
		}
		if private {
			assert.Empty(t, sh(t, c, 0, "find /dev -type b; ls -A /root; ls /home | grep -vx "+filepath.Base(home)+" || true"))
		}
		assert.NoDirExists(t, "/thole-test-data", "a mount point is not made on the host")
		assert.NoDirExists(t, home+"/new")
		require.NoError(t, c.Destroy(t.Context()))
		assert.Equal(t, "from the host", read(t, shared+"/file"))
	}

	_, err = localcluster.Create(t.Context(), maintenance(localcluster.Options{Name: "b-mounts", Offline: true, Mounts: []localcluster.Mount{{Host: shared + "/absent", Node: "/a"}}}))
	assert.ErrorIs(t, err, os.ErrNotExist)
	assert.NoDirExists(t, h.store)
}

func TestPublishedPorts(t *testing.T) {
	h := newHost(t, loopbackUp)
	opts := localcluster.Options{Name: "b-ports", Workers: 1, Offline: true, Ports: []localcluster.Port{{Host: 8080, Node: 7000}}}
	taken, err := net.Listen("tcp", "127.0.0.1:8080")
	require.NoError(t, err)
	_, err = localcluster.Create(t.Context(), maintenance(opts))
	assert.ErrorContains(t, err, "127.0.0.1:8080: address already in use")
	assert.NoDirExists(t, h.store)
	require.NoError(t, taken.Close())

	c := h.create(opts)
	expectWorker := func() {
		sh(t, c, 1, "busybox setsid busybox nc -ll -p 7000 -e hostname >/dev/null 2>&1 </dev/null &")
		assert.EventuallyWithT(t, func(t *assert.CollectT) {
			conn, err := net.Dial("tcp", "127.0.0.1:8080")
			require.NoError(t, err)
			defer conn.Close()
			answer, _ := io.ReadAll(conn)
			assert.Equal(t, "b-ports-worker-1\n", string(answer))
		}, patience, often)
	}
	expectWorker()
	_, err = net.Dial("tcp", netip.AddrPortFrom(c.Gateway(), 8080).String())
	assert.ErrorIs(t, err, syscall.ECONNREFUSED, "it listens on loopback alone")

	require.NoError(t, c.Stop(t.Context(), localcluster.StopOptions{Kill: true}))
	assert.Empty(t, h.processes())
	opts.Name = "b-other"
	_, err = localcluster.Create(t.Context(), maintenance(opts))
	assert.ErrorContains(t, err, `cluster "b-ports" has that port`)
	require.NoError(t, c.Start(t.Context(), localcluster.StartOptions{}))
	expectWorker()
}

func TestTheRegistryKeepsItsImagesFromOtherAccounts(t *testing.T) {
	h := newHost(t, loopbackUp)
	c := h.create(localcluster.Options{Name: "b-registry", Offline: true, Registry: true})
	tag, err := name.NewTag(c.Registry() + "/app:1")
	require.NoError(t, err)
	image, err := random.Image(1024, 2)
	require.NoError(t, err)
	require.NoError(t, remote.Write(tag, image))

	require.NoError(t, errors.Join(c.Stop(t.Context(), localcluster.StopOptions{Kill: true}), c.Start(t.Context(), localcluster.StartOptions{})))
	stored, err := remote.Head(tag)
	require.NoError(t, err)
	digest, _ := image.Digest()
	assert.Equal(t, digest, stored.Digest)
	assert.Contains(t, sh(t, c, 0, "busybox wget -qO- http://"+c.Gateway().String()+":5001/v2/app/tags/list"), `["1"]`)

	for _, host := range []string{"127.0.0.1", c.Gateway().String()} {
		stranger := exec.Command("busybox", "wget", "-qO-", "http://"+host+":5001/v2/")
		stranger.Dir, stranger.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		output, _ := stranger.CombinedOutput()
		assert.Contains(t, string(output), "Connection refused")
	}
}

func TestIsolationAndLogs(t *testing.T) {
	h := newHost(t)
	c := h.create(localcluster.Options{Name: "b-faults", Workers: 2, Offline: true})
	first, cut := c.Nodes()[0].Address, c.Nodes()[2].Address
	require.NoError(t, c.Isolate(t.Context(), cut))
	assert.Error(t, ping(c, 0, cut))
	assert.NoError(t, errors.Join(ping(c, 1, first), ping(c, 2, c.Gateway())))

	assert.EventuallyWithT(t, func(t *assert.CollectT) { sh(t, c, 2, "test -e /var/log/thole/waits.txt") }, patience, often)
	sh(t, c, 2, "ln -s /etc/passwd /var/log/link")
	require.NoError(t, c.Stop(t.Context(), localcluster.StopOptions{Kill: true}))
	dir := t.TempDir() + "/new/logs"
	require.NoError(t, c.ExportLogs(t.Context(), dir))
	assert.NotEmpty(t, read(t, dir+"/b-faults-worker-2/thole/machined.log"))
	assert.FileExists(t, dir+"/b-faults-worker-2/thole/waits.txt")
	assert.NoFileExists(t, dir+"/b-faults-worker-2/link")
	assert.ErrorContains(t, c.ExportLogs(t.Context(), dir), "is not empty")

	require.NoError(t, c.Start(t.Context(), localcluster.StartOptions{}))
	assert.Error(t, ping(c, 2, first))
	require.NoError(t, c.Heal(t.Context()))
	assert.NoError(t, ping(c, 2, first))
}

func TestAKilledSaveLeavesTheClusterAndTheEarlierSave(t *testing.T) {
	h := newHost(t)
	c := h.create(localcluster.Options{Name: "b-saved", Offline: true})
	sh(t, c, 0, "echo first >/var/mark")
	require.NoError(t, c.Save(t.Context(), "one", localcluster.SaveOptions{}))
	defer func() { assert.NoError(t, localcluster.Forget(t.Context(), "one")) }()
	assert.ErrorIs(t, c.Save(t.Context(), "one", localcluster.SaveOptions{}), localcluster.ErrSaveExists)
	// Many files make the pause long enough to be seen.
	sh(t, c, 0, "echo second >/var/mark; mkdir /var/many; cd /var/many; seq 5000 | xargs touch")

	save := exec.Command(thole(), "cluster", "save", c.Name(), "one", "--replace")
	require.NoError(t, save.Start())
	require.Eventually(t, func() bool {
		copied, _ := filepath.Glob(h.store + "/_saves/_unfinished/nodes/*/var/many")
		return len(copied) > 0
	}, patience, often/10)
	require.NoError(t, save.Process.Kill())
	require.Error(t, save.Wait())
	assert.Equal(t, "second", sh(t, c, 0, "cat /var/mark"), "the node is not left frozen")

	pid := c.Nodes()[0].PID
	assert.ErrorIs(t, c.Restore(t.Context(), "absent", localcluster.RestoreOptions{}), localcluster.ErrNoSave)
	assert.Equal(t, pid, c.Nodes()[0].PID)
	require.NoError(t, c.Restore(t.Context(), "one", localcluster.RestoreOptions{}))
	assert.Equal(t, "first", sh(t, c, 0, "cat /var/mark; test ! -e /var/many"))
	assert.NoDirExists(t, h.store+"/_saves/_unfinished")
}
