package api

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	runtime "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/logfile"
)

const (
	crashedID = "aaaaaaaaaaaaaaaa"
	runningID = "bbbbbbbbbbbbbbbb"
)

// onePod is a runtime with the pod shop/web, whose container "app" has crashed once, in a sandbox
// that has stopped since.
type onePod struct {
	runtime.UnimplementedRuntimeServiceServer
	dir string
}

func startRuntime(t *testing.T) (*onePod, *cri.Client) {
	// The folder of a test with a long name is too long for a socket.
	dir, err := os.MkdirTemp("", "cri")
	require.NoError(t, err)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", dir+"/socket")
	require.NoError(t, err)
	pod, server := &onePod{dir: dir}, grpc.NewServer()
	runtime.RegisterRuntimeServiceServer(server, pod)
	go server.Serve(listener) //nolint:errcheck // It ends with the test.
	client, err := cri.New(dir + "/socket")
	require.NoError(t, err)
	t.Cleanup(func() {
		server.Stop()
		assert.NoError(t, client.Close())
		assert.NoError(t, os.RemoveAll(dir))
	})
	return pod, client
}

func (p *onePod) log(t *testing.T, id, text string) {
	file, err := logfile.Append(filepath.Join(p.dir, id))
	require.NoError(t, err)
	_, err = file.WriteString(text)
	require.NoError(t, err)
	require.NoError(t, file.Close())
}

func (*onePod) ListPodSandbox(context.Context, *runtime.ListPodSandboxRequest) (*runtime.ListPodSandboxResponse, error) {
	web := &runtime.PodSandboxMetadata{Namespace: "shop", Name: "web"}
	return &runtime.ListPodSandboxResponse{Items: []*runtime.PodSandbox{
		{Id: "stopped", Metadata: web, CreatedAt: 1, State: runtime.PodSandboxState_SANDBOX_NOTREADY}, {Id: "sandbox", Metadata: web, CreatedAt: 2},
	}}, nil
}

func (*onePod) ListContainers(context.Context, *runtime.ListContainersRequest) (*runtime.ListContainersResponse, error) {
	app := &runtime.ContainerMetadata{Name: "app"}
	return &runtime.ListContainersResponse{Containers: []*runtime.Container{
		{Id: crashedID, PodSandboxId: "stopped", Metadata: app, CreatedAt: 1, State: runtime.ContainerState_CONTAINER_EXITED},
		{Id: runningID, PodSandboxId: "sandbox", Metadata: app, CreatedAt: 2, State: runtime.ContainerState_CONTAINER_RUNNING},
	}}, nil
}

func (p *onePod) ContainerStatus(_ context.Context, request *runtime.ContainerStatusRequest) (*runtime.ContainerStatusResponse, error) {
	return &runtime.ContainerStatusResponse{Status: &runtime.ContainerStatus{LogPath: filepath.Join(p.dir, request.ContainerId)}}, nil
}

func (*onePod) ListContainerStats(context.Context, *runtime.ListContainerStatsRequest) (*runtime.ListContainerStatsResponse, error) {
	return &runtime.ListContainerStatsResponse{Stats: []*runtime.ContainerStats{{
		Attributes: &runtime.ContainerAttributes{Id: runningID},
		Memory:     &runtime.MemoryUsage{WorkingSetBytes: &runtime.UInt64Value{Value: 4096}},
		Cpu:        &runtime.CpuUsage{UsageCoreNanoSeconds: &runtime.UInt64Value{Value: 7}},
	}}}, nil
}

func TestContainersAndTheirStats(t *testing.T) {
	_, runtimeClient := startRuntime(t)
	client := startControlPlane(t, Node{Runtime: runtimeClient}).as(role.Reader)

	containers, err := client.Containers(callContext(t), &machine.ContainersRequest{Namespace: "k8s.io"})
	require.NoError(t, err)
	states := map[string]string{}
	for _, container := range containers.Messages[0].Containers {
		states[container.Id] = container.Status
	}
	assert.Equal(t, map[string]string{
		"shop/web": "SANDBOX_READY", "shop/web:app:aaaaaaaaaaaa": "CONTAINER_EXITED", "shop/web:app:bbbbbbbbbbbb": "CONTAINER_RUNNING",
	}, states)

	stats, err := client.Stats(callContext(t), &machine.StatsRequest{Namespace: "k8s.io"})
	require.NoError(t, err)
	usage := map[string][2]uint64{}
	for _, stat := range stats.Messages[0].Stats {
		usage[stat.Id] = [2]uint64{stat.MemoryUsage, stat.CpuUsage}
	}
	assert.Equal(t, map[string][2]uint64{"shop/web": {}, "shop/web:app:aaaaaaaaaaaa": {}, "shop/web:app:bbbbbbbbbbbb": {4096, 7}}, usage)
}

func TestLogs(t *testing.T) {
	pod, runtimeClient := startRuntime(t)
	client := startControlPlane(t, Node{Runtime: runtimeClient}).as(role.Reader)
	pod.log(t, crashedID, "crash\n")
	pod.log(t, runningID, "one\ntwo\n")

	for id, want := range map[string]string{"shop/web:app": "one\ntwo\n", "shop/web:app:aa": "crash\n"} {
		text, err := download(client.Logs(callContext(t), &machine.LogsRequest{Namespace: "k8s.io", Id: id, TailLines: -1}))
		assert.NoError(t, err)
		assert.Equal(t, want, text)
	}
	for _, request := range []*machine.LogsRequest{
		{Namespace: "k8s.io", Id: "shop/web"}, {Namespace: "k8s.io", Id: "shop/web:ap"}, {Namespace: "k8s.io", Id: "shop/web:app:c"},
		{Namespace: "system", Id: "shop/web:app"}, {Namespace: "system", Id: "../../.." + filepath.Join(pod.dir, runningID)},
	} {
		_, err := download(client.Logs(callContext(t), request))
		assertCode(t, codes.NotFound, err, request.Id)
	}

	stream, err := client.Logs(callContext(t), &machine.LogsRequest{Namespace: "k8s.io", Id: "shop/web:app", TailLines: 1, Follow: true})
	require.NoError(t, err)
	for _, want := range []string{"two\n", "three\n"} {
		piece, err := stream.Recv()
		require.NoError(t, err)
		assert.Equal(t, want, string(piece.Bytes))
		pod.log(t, runningID, "three\n")
	}
}
