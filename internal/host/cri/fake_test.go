package cri

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/labels"
	runtime "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// memoryRuntime is a runtime with one image. A container whose command is an exitScript logs and
// exits as soon as it starts, and any other runs until it is killed.
type memoryRuntime struct {
	runtime.RuntimeServiceClient
	image string

	mu         sync.Mutex
	lastID     int
	sandboxes  []*runtime.PodSandbox
	containers []*memoryContainer
}

type memoryContainer struct {
	*runtime.ContainerStatus
	sandbox string
	command []string
}

// exitScript is a shell script that logs one word and exits with a code.
const exitScript = "echo %s ; exit %d"

func (m *memoryRuntime) newID() string {
	m.lastID++
	return strconv.Itoa(m.lastID)
}

func (m *memoryRuntime) container(id string) *memoryContainer {
	return m.containers[slices.IndexFunc(m.containers, func(c *memoryContainer) bool { return c.Id == id })]
}

func (c *memoryContainer) exit(code int32) {
	if c.State == runtime.ContainerState_CONTAINER_RUNNING {
		c.State, c.ExitCode = runtime.ContainerState_CONTAINER_EXITED, code
	}
}

func (m *memoryRuntime) RunPodSandbox(_ context.Context, r *runtime.RunPodSandboxRequest, _ ...grpc.CallOption) (*runtime.RunPodSandboxResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	sandbox := &runtime.PodSandbox{Id: m.newID(), Metadata: r.Config.Metadata, Labels: r.Config.Labels, Annotations: r.Config.Annotations, CreatedAt: time.Now().UnixNano()}
	m.sandboxes = append(m.sandboxes, sandbox)
	return &runtime.RunPodSandboxResponse{PodSandboxId: sandbox.Id}, nil
}

func (m *memoryRuntime) StopPodSandbox(_ context.Context, r *runtime.StopPodSandboxRequest, _ ...grpc.CallOption) (*runtime.StopPodSandboxResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, sandbox := range m.sandboxes {
		if sandbox.Id == r.PodSandboxId {
			sandbox.State = runtime.PodSandboxState_SANDBOX_NOTREADY
		}
	}
	for _, c := range m.containers {
		if c.sandbox == r.PodSandboxId {
			c.exit(137)
		}
	}
	return nil, nil
}

func (m *memoryRuntime) RemovePodSandbox(_ context.Context, r *runtime.RemovePodSandboxRequest, _ ...grpc.CallOption) (*runtime.RemovePodSandboxResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sandboxes = slices.DeleteFunc(m.sandboxes, func(s *runtime.PodSandbox) bool { return s.Id == r.PodSandboxId })
	m.containers = slices.DeleteFunc(m.containers, func(c *memoryContainer) bool { return c.sandbox == r.PodSandboxId })
	return nil, nil
}

func (m *memoryRuntime) ListPodSandbox(_ context.Context, r *runtime.ListPodSandboxRequest, _ ...grpc.CallOption) (*runtime.ListPodSandboxResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	selector := labels.SelectorFromSet(r.GetFilter().GetLabelSelector())
	return &runtime.ListPodSandboxResponse{
		Items: slices.DeleteFunc(slices.Clone(m.sandboxes), func(s *runtime.PodSandbox) bool { return !selector.Matches(labels.Set(s.Labels)) }),
	}, nil
}

func (m *memoryRuntime) CreateContainer(_ context.Context, r *runtime.CreateContainerRequest, _ ...grpc.CallOption) (*runtime.CreateContainerResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r.Config.Image.Image != m.image {
		return nil, fmt.Errorf("image %s: not found", r.Config.Image.Image)
	}
	status := &runtime.ContainerStatus{
		Id: m.newID(), Metadata: r.Config.Metadata, CreatedAt: time.Now().UnixNano(), LogPath: filepath.Join(r.SandboxConfig.LogDirectory, r.Config.LogPath),
	}
	m.containers = append(m.containers, &memoryContainer{ContainerStatus: status, sandbox: r.PodSandboxId, command: r.Config.Command})
	return &runtime.CreateContainerResponse{ContainerId: status.Id}, nil
}

func (m *memoryRuntime) StartContainer(_ context.Context, r *runtime.StartContainerRequest, _ ...grpc.CallOption) (*runtime.StartContainerResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.container(r.ContainerId)
	c.State = runtime.ContainerState_CONTAINER_RUNNING
	if len(c.command) == 0 {
		return nil, nil
	}
	var (
		word string
		code int32
	)
	if _, err := fmt.Sscanf(c.command[len(c.command)-1], exitScript, &word, &code); err != nil {
		return nil, err
	}
	c.exit(code)
	return nil, os.WriteFile(c.LogPath, fmt.Appendln(nil, time.Now().Format(time.RFC3339Nano), "stdout F", word), 0o600)
}

func (m *memoryRuntime) StopContainer(_ context.Context, r *runtime.StopContainerRequest, _ ...grpc.CallOption) (*runtime.StopContainerResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.container(r.ContainerId).exit(137)
	return nil, nil
}

func (m *memoryRuntime) ListContainers(context.Context, *runtime.ListContainersRequest, ...grpc.CallOption) (*runtime.ListContainersResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var list []*runtime.Container
	for _, c := range m.containers {
		list = append(list, &runtime.Container{Id: c.Id, PodSandboxId: c.sandbox, Metadata: c.Metadata, State: c.State, CreatedAt: c.CreatedAt})
	}
	return &runtime.ListContainersResponse{Containers: list}, nil
}

func (m *memoryRuntime) ContainerStatus(_ context.Context, r *runtime.ContainerStatusRequest, _ ...grpc.CallOption) (*runtime.ContainerStatusResponse, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &runtime.ContainerStatusResponse{Status: m.container(r.ContainerId).ContainerStatus}, nil
}
