//go:build e2e

// Package saves_test uses a private local cluster as a developer does: its registry, ports and
// mounts, and its saves.
package saves_test

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

const saveName = "e2e-saves"

type suite struct {
	*harness.Cluster
	port uint16
}

// web serves a volume of the node, and the host's folder below it.
const web = `---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: kube-system}, spec: {selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {
  terminationGracePeriodSeconds: 0, volumes: [{name: data, hostPath: {path: /var/data, type: DirectoryOrCreate}}, {name: host, hostPath: {path: /mnt/host}}],
  containers: [{name: web, image: "` + release.ToolboxImage + `", command: [httpd, -f, -h, /www], volumeMounts: [{name: data, mountPath: /www}, {name: host, mountPath: /www/host}]}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: kube-system}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, nodePort: 30080}]}}`

func TestADevelopersCluster(t *testing.T) {
	shared := t.TempDir()
	require.NoError(t, os.WriteFile(shared+"/file", []byte("mounted"), 0o644))
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, free.Close())
	s := suite{port: uint16(free.Addr().(*net.TCPAddr).Port)}
	s.Cluster = harness.Create(t, localcluster.Options{
		Name: "saves", Workers: 1, Private: true, Registry: true, Ports: []localcluster.Port{{Host: s.port, Node: 30080}},
		Mounts: []localcluster.Mount{{Host: shared, Node: "/mnt/host", ReadOnly: true}},
	})
	t.Cleanup(func() {
		if err := localcluster.Forget(context.Background(), saveName); !errors.Is(err, localcluster.ErrNoSave) {
			assert.NoError(t, err)
		}
	})
	require.True(t, t.Run("ports and mounts", s.portsAndMounts))
	t.Run("images", s.images)
	require.True(t, t.Run("save and restore", s.saveAndRestore))
	if harness.Long {
		t.Run("years later", s.yearsLater)
		t.Run("an image of Podman", s.podman)
		t.Run("add and remove", s.addAndRemove)
		t.Run("at other addresses", s.elsewhere)
	}
}

func expectPage(t *testing.T, address, path, want string) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: harness.Patience / 60}
	harness.Eventually(t, func(t *assert.CollectT) {
		response, err := client.Get("http://" + address + path)
		require.NoError(t, err)
		defer response.Body.Close()
		page, _ := io.ReadAll(response.Body)
		assert.Equal(t, want, strings.TrimSpace(string(page)))
	})
}

func (s suite) published() string { return fmt.Sprint("127.0.0.1:", s.port) }

func (s suite) portsAndMounts(t *testing.T) {
	s.Kubectl("apply", "-f", "-").With(web).Run(t)
	expectPage(t, s.published(), "/host/file", "mounted")
}

func (s suite) images(t *testing.T) {
	assert.Contains(t, s.Kubectl("-n", "kube-public", "get", "configmap", "local-registry-hosting", "-o", "jsonpath={.data}").Run(t), s.Registry())
	pushed, err := name.NewTag(s.Registry() + "/team/app:1")
	require.NoError(t, err)
	require.NoError(t, remote.Write(pushed, harness.GreetingImage(t, "pushed")))
	s.ExpectGreeting(t, pushed.String(), "pushed")

	var files []string
	for _, word := range []string{"one", "two"} {
		file, err := os.Create(filepath.Join(t.TempDir(), word+".tar.gz"))
		require.NoError(t, err)
		compressed := gzip.NewWriter(file)
		tag, _ := name.NewTag(word + ":dev")
		require.NoError(t, errors.Join(tarball.Write(tag, harness.GreetingImage(t, word), compressed), compressed.Close(), file.Close()))
		files = append(files, file.Name())
	}
	assert.Contains(t, harness.Program("thole", "cluster", "load", s.Name(), files[0], "/absent.tar").Fail(t), "no such file")
	assert.Equal(t, "docker.io/library/one:dev\ndocker.io/library/two:dev", harness.Program("thole", "cluster", "load", s.Name(), files[0], files[1]).Run(t))
}

// podman is the real one, with all its files in a folder of the test.
func (s suite) podman(t *testing.T) {
	dir := t.TempDir()
	env := []string{
		"PATH=" + dir + "/envs/podman/bin:" + os.Getenv("PATH"), "HOME=" + dir, "MAMBA_ROOT_PREFIX=" + dir, "DOCKER_HOST=unix://" + dir + "/no-docker", "SUDO_USER=",
		"CONTAINERS_STORAGE_CONF=" + dir + "/storage.conf", "CONTAINERS_CONF=" + dir + "/containers.conf",
	}
	harness.Command{Args: []string{"micromamba", "create", "--quiet", "--yes", "--name=podman", "--override-channels", "--channel=conda-forge", "podman"}, Env: env[2:3]}.Run(t)
	t.Cleanup(func() {
		harness.Command{Args: []string{"micromamba", "env", "remove", "--quiet", "--yes", "--name=podman"}, Env: env[2:3]}.Run(t)
	})
	tag, _ := name.NewTag("example.org/engine:dev")
	require.NoError(t, errors.Join(
		os.WriteFile(dir+"/storage.conf", fmt.Appendf(nil, "[storage]\ndriver = \"vfs\"\ngraphroot = %q\nrunroot = %q\n", dir+"/images", dir+"/run"), 0o600),
		os.WriteFile(dir+"/containers.conf", fmt.Appendf(nil, "[engine]\ntmp_dir = %q\nlock_type = \"file\"\nevents_logger = \"none\"\ncgroup_manager = \"cgroupfs\"\n[network]\nnetwork_config_dir = %q\n", dir+"/tmp", dir+"/networks"), 0o600),
		os.MkdirAll(dir+"/.config/containers", 0o700), os.WriteFile(dir+"/.config/containers/policy.json", []byte(`{"default": [{"type": "insecureAcceptAnything"}]}`), 0o600),
		tarball.WriteToFile(dir+"/image.tar", tag, harness.GreetingImage(t, "engine"))))
	harness.Command{Args: []string{dir + "/envs/podman/bin/podman", "load", "--input", dir + "/image.tar"}, Env: env}.Run(t)

	load := func(image string) harness.Command {
		return harness.Command{Args: harness.Program("thole", "cluster", "load", s.Name(), image).Args, Env: env}
	}
	assert.Contains(t, load("example.org/absent:dev").Fail(t), "neither Docker nor Podman has")
	assert.Equal(t, tag.String(), load(tag.String()).Run(t))
	s.ExpectGreeting(t, tag.String(), "engine")
}

// mark writes a word into a Secret and into the worker's volume.
func mark(t *testing.T, c *harness.Cluster, word string) {
	c.OnNode(c.IPs[1], "sh", "-c", "echo "+word+" >/var/data/mark").Run(t)
	c.Kubectl("create", "secret", "generic", word).Run(t)
}

func expectSaved(t *testing.T, c *harness.Cluster, address string) {
	t.Helper()
	assert.Equal(t, "secret/saved", c.Kubectl("get", "secrets", "-o", "name").Run(t))
	expectPage(t, address, "/mark", "saved")
	expectPage(t, address, "/host/file", "mounted")
	c.ExpectGreeting(t, "two:dev", "two")
	c.Command("thole", "health").Run(t)
}

func (s suite) saveAndRestore(t *testing.T) {
	before := s.Containers(t, s.IPs[0])
	mark(t, s.Cluster, "saved")
	harness.Program("thole", "cluster", "save", s.Name(), saveName, "--replace").Run(t)
	mark(t, s.Cluster, "later")
	expectPage(t, s.published(), "/mark", "later")
	assert.Equal(t, before, s.Containers(t, s.IPs[0]), "a save restarts nothing")

	_, steps, err := harness.Program("thole", "cluster", "restore", s.Name(), saveName).Outputs()
	t.Log(steps)
	require.NoError(t, err)
	expectSaved(t, s.Cluster, s.published())
}

func (s suite) addAndRemove(t *testing.T) {
	cluster := func(args ...string) harness.Command {
		return harness.Program("thole", append([]string{"cluster", args[0], s.Name()}, args[1:]...)...)
	}
	worker := strings.Fields(cluster("add", "--cpus", "1", "--memory", "1Gi").Run(t))
	assert.Equal(t, "1 1Gi", s.Kubectl("get", "node", worker[0], "-o", "jsonpath={.status.capacity.cpu} {.status.capacity.memory}").Run(t))
	assert.Equal(t, "1", s.OnNode(worker[1], "nproc").Run(t))
	_, err := s.OnNode(worker[1], "dd", "if=/dev/zero", "of=/dev/null", "bs=1500M", "count=1").Try()
	assert.ErrorContains(t, err, "exit status 137")

	members := func() int { return strings.Count(s.Talosctl(s.IPs[0], "etcd", "members").Run(t), "\n") }
	second, third := strings.Fields(cluster("add", "--controlplane").Run(t)), strings.Fields(cluster("add", "--controlplane").Run(t))
	assert.Equal(t, 3, members())
	assert.Contains(t, cluster("remove", "--node", s.IPs[0]).Fail(t), "endpoint")
	cluster("remove", "--node", worker[1]).Run(t)
	require.NoError(t, s.Save(t.Context(), saveName, localcluster.SaveOptions{Replace: true}))

	cluster("stop", "--kill", "--node", third[1]).Run(t)
	cluster("remove", "--node", third[1], "--node", second[0]).Run(t)
	assert.Equal(t, 1, members())
	assert.Len(t, strings.Fields(s.Kubectl("get", "nodes", "-o", "name").Run(t)), 2)
	s.Command("thole", "health").Run(t)
}

// elsewhere starts from the save with three control planes. The first cluster keeps its subnet.
func (s suite) elsewhere(t *testing.T) {
	s.CutPower(t, s.IPs...)
	second := harness.Create(t, localcluster.Options{Name: "saves-copy", From: saveName})
	require.NotEqual(t, s.CIDR(), second.CIDR())
	require.Len(t, second.IPs, 4)
	for i := range 2 {
		if i > 0 {
			_, steps, err := harness.Program("thole", "cluster", "restore", second.Name(), saveName).Outputs()
			t.Log(steps)
			require.NoError(t, err)
		}
		assert.ElementsMatch(t, second.IPs, strings.Fields(second.Kubectl("get", "nodes", "-o", `jsonpath={..addresses[?(@.type=="InternalIP")].address}`).Run(t)))
		second.Kubectl("delete", "pod", "two").Run(t)
		expectSaved(t, second, second.IPs[0]+":30080")
		second.Kubectl("create", "secret", "generic", "later").Run(t)
	}
}
