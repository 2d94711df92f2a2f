package cri

import (
	"context"
	"errors"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	runtime "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/tholepin/thole/internal/paths"
)

// fakeRuntime has no pods, and refuses to start the one container that it is asked to create.
type fakeRuntime struct {
	runtime.RuntimeServiceClient
	created *runtime.CreateContainerRequest
	cleaned map[string]string
}

func (*fakeRuntime) RunPodSandbox(context.Context, *runtime.RunPodSandboxRequest, ...grpc.CallOption) (*runtime.RunPodSandboxResponse, error) {
	return &runtime.RunPodSandboxResponse{}, nil
}

func (f *fakeRuntime) CreateContainer(_ context.Context, request *runtime.CreateContainerRequest, _ ...grpc.CallOption) (*runtime.CreateContainerResponse, error) {
	f.created = request
	return &runtime.CreateContainerResponse{}, nil
}

func (*fakeRuntime) StartContainer(context.Context, *runtime.StartContainerRequest, ...grpc.CallOption) (*runtime.StartContainerResponse, error) {
	return nil, errors.New("no runc")
}

func (f *fakeRuntime) ListPodSandbox(_ context.Context, request *runtime.ListPodSandboxRequest, _ ...grpc.CallOption) (*runtime.ListPodSandboxResponse, error) {
	f.cleaned = request.GetFilter().GetLabelSelector()
	return &runtime.ListPodSandboxResponse{}, nil
}

func (*fakeRuntime) ListContainers(context.Context, *runtime.ListContainersRequest, ...grpc.CallOption) (*runtime.ListContainersResponse, error) {
	return &runtime.ListContainersResponse{}, nil
}

func TestTestPodHasALogPathThatTheKubeletCanSafelyDelete(t *testing.T) {
	fake := &fakeRuntime{}
	_ = (&Client{service: fake}).Try(t.Context(), TestPod{})
	require.NotNil(t, fake.created)
	// containerd gives a container no log path unless it has both halves.
	directory, file := fake.created.SandboxConfig.LogDirectory, fake.created.Config.LogPath
	assert.NotEmpty(t, file)
	assert.Equal(t, paths.Run, path.Dir(directory))
}

func TestTestPodThatFailsIsRemoved(t *testing.T) {
	fake := &fakeRuntime{}
	require.EqualError(t, (&Client{service: fake}).Try(t.Context(), TestPod{}), "start a container: no runc")
	assert.NotEmpty(t, fake.cleaned)
	assert.Equal(t, fake.created.SandboxConfig.Labels, fake.cleaned)
}
