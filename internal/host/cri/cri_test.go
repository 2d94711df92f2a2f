package cri

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	runtime "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// ownCgroup is relative, which puts a container next to the test and leaves no parent cgroup behind.
const ownCgroup = "."

// fixture starts pods as a kubelet would.
type fixture struct {
	*Client
	t     *testing.T
	image string
}

type sandbox struct {
	id       string
	config   *runtime.PodSandboxConfig
	attempts uint32
}

var hostNetwork = &runtime.NamespaceOption{Network: runtime.NamespaceMode_NODE, Pid: runtime.NamespaceMode_CONTAINER}

func named(name string) map[string]string {
	return map[string]string{"io.kubernetes.pod.namespace": "test", "io.kubernetes.pod.name": name}
}

func (f fixture) startSandbox(name string) *sandbox {
	uid := uuid.NewString()
	config := &runtime.PodSandboxConfig{
		Metadata: &runtime.PodSandboxMetadata{Namespace: "test", Name: name, Uid: uid},
		Labels:   named(name), Annotations: map[string]string{"uid": uid}, LogDirectory: f.t.TempDir(),
		Linux: &runtime.LinuxPodSandboxConfig{CgroupParent: ownCgroup, SecurityContext: &runtime.LinuxSandboxSecurityContext{NamespaceOptions: hostNetwork}},
	}
	started, err := f.service.RunPodSandbox(f.t.Context(), &runtime.RunPodSandboxRequest{Config: config})
	require.NoError(f.t, err)
	return &sandbox{id: started.PodSandboxId, config: config}
}

// startContainer starts the next attempt of a sandbox's container. With no command it keeps running.
func (f fixture) startContainer(in *sandbox, command ...string) string {
	created, err := f.service.CreateContainer(f.t.Context(), &runtime.CreateContainerRequest{PodSandboxId: in.id, SandboxConfig: in.config, Config: &runtime.ContainerConfig{
		Metadata: &runtime.ContainerMetadata{Name: "main", Attempt: in.attempts}, Image: &runtime.ImageSpec{Image: f.image},
		Command: command, LogPath: fmt.Sprint(in.attempts, ".log"),
		Linux: &runtime.LinuxContainerConfig{SecurityContext: &runtime.LinuxContainerSecurityContext{NamespaceOptions: hostNetwork}},
	}})
	require.NoError(f.t, err)
	in.attempts++
	_, err = f.service.StartContainer(f.t.Context(), &runtime.StartContainerRequest{ContainerId: created.ContainerId})
	require.NoError(f.t, err)
	return created.ContainerId
}

// runToExit returns once a new container has logged a word and exited.
func (f fixture) runToExit(in *sandbox, word string, code int) string {
	id := f.startContainer(in, "/busybox", "sh", "-c", fmt.Sprintf(exitScript, word, code))
	require.Eventually(f.t, func() bool {
		status, _, _ := f.Container(f.t.Context(), id)
		return status.GetState() == runtime.ContainerState_CONTAINER_EXITED
	}, time.Minute, 5*time.Millisecond)
	return id
}

func (f fixture) latest(name string) Run {
	run, err := f.Latest(f.t.Context(), "test", name)
	require.NoError(f.t, err)
	return run
}

func (f fixture) pods(labels map[string]string) []Pod {
	pods, err := f.Pods(f.t.Context(), labels)
	require.NoError(f.t, err)
	return pods
}

// RunContract checks the client against a runtime that has a busybox image. The fake and containerd
// both run it.
func RunContract(t *testing.T, client *Client, image string) {
	run := func(name string, test func(*testing.T, fixture)) {
		t.Run(name, func(t *testing.T) { test(t, fixture{client, t, image}) })
	}
	run("a crash is reported with its cause until the container ends well", func(t *testing.T, f fixture) {
		pod := f.startSandbox("crashing")
		assert.Equal(t, Run{Annotations: pod.config.Annotations}, f.latest("crashing"))

		f.runToExit(pod, "first", 1)
		f.runToExit(pod, "second", 2)
		assert.False(t, f.latest("crashing").Running)
		restarted := f.startContainer(pod)
		latest := f.latest("crashing")
		assert.True(t, latest.Running)
		assert.Equal(t, restarted, latest.ID)
		require.NotNil(t, latest.Crash)
		assert.Equal(t, Crash{ExitCode: 2, Cause: "second", Count: 2, Started: latest.Crash.Started}, *latest.Crash)
		assert.True(t, latest.Crash.Started.Before(latest.Created))

		require.NoError(t, f.StopContainers(t.Context(), f.pods(named("crashing"))[0], 0))
		latest = f.latest("crashing")
		assert.False(t, latest.Running)
		assert.NotNil(t, latest.Annotations, "the sandbox still runs")
		assert.Nil(t, latest.Crash, "being killed is no crash")

		f.runToExit(pod, "done", 0)
		assert.Nil(t, f.latest("crashing").Crash)
	})

	run("only the newest sandbox counts, and only while it runs", func(t *testing.T, f fixture) {
		assert.Zero(t, f.latest("replaced"))
		f.runToExit(f.startSandbox("replaced"), "old", 1)
		newer := f.startSandbox("replaced")
		assert.Equal(t, Run{Annotations: newer.config.Annotations}, f.latest("replaced"))

		f.startSandbox("other")
		require.NoError(t, f.StopPods(t.Context(), named("replaced"), 0, false))
		assert.Zero(t, f.latest("replaced"))
		assert.Len(t, f.pods(named("replaced")), 2)

		require.NoError(t, f.StopPods(t.Context(), named("replaced"), 0, true))
		assert.Empty(t, f.pods(named("replaced")))
		assert.NotZero(t, f.latest("other"))
	})

	run("the test pod leaves nothing behind", func(t *testing.T, f fixture) {
		before := len(f.pods(nil))
		require.NoError(t, f.Try(t.Context(), TestPod{Image: image, CgroupParent: ownCgroup}))
		require.ErrorContains(t, f.Try(t.Context(), TestPod{Image: "thole.invalid/absent:1", CgroupParent: ownCgroup}), "create a container: ")
		assert.Len(t, f.pods(nil), before)
	})
}

func TestFakeRuntimeKeepsTheContract(t *testing.T) {
	RunContract(t, &Client{service: &memoryRuntime{image: "busybox"}}, "busybox")
}

func TestCausesThatOutrankTheLog(t *testing.T) {
	fake := &memoryRuntime{image: "busybox"}
	f := fixture{&Client{service: fake}, t, fake.image}
	pod := f.startSandbox("pod")

	fake.container(f.runToExit(pod, "logged", 128)).Message = "no such program"
	assert.Equal(t, "no such program", f.latest("pod").Crash.Cause)

	fake.container(f.runToExit(pod, "logged", 137)).Reason = "OOMKilled"
	crash := f.latest("pod").Crash
	require.NotNil(t, crash)
	assert.Equal(t, "it ran out of memory", crash.Cause)
}

func TestContainerGetsItsOwnGracePeriodUpToTheLimit(t *testing.T) {
	for own, want := range map[string]int64{"5": 5, "0": 0, "3600": 30, "": 30} {
		container := &runtime.Container{Annotations: map[string]string{"io.kubernetes.pod.terminationGracePeriod": own}}
		assert.Equal(t, want, gracePeriod(container, 30*time.Second), "%q", own)
	}
}
