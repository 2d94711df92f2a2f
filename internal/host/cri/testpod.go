package cri

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	runtime "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/tholepin/thole/internal/paths"
)

// TestPod is a pod that only shows whether the runtime can start one.
type TestPod struct {
	// Image must run until it is stopped, as the sandbox image does.
	Image string
	// CgroupParent has the form that the kubelet would give.
	CgroupParent string
	// PodNetwork connects the pod through the CNI plugins, and not to the host's network.
	PodNetwork bool
}

const cleanUpTimeout = 15 * time.Second

var testLabels = map[string]string{"thole.dev/test-pod": "true"}

// Try starts a pod with one container, and removes it again.
//
// The container must have an absolute log path, although it logs nothing. The kubelet (seen with
// 1.34.3) collects every container that is not running, and first deletes the files that match
// its log path followed by "*". With no log path those are the entries of the kubelet's working
// directory, which is "/", and the host loses its /bin link.
func (c *Client) Try(ctx context.Context, pod TestPod) (err error) {
	namespaces := &runtime.NamespaceOption{Network: runtime.NamespaceMode_NODE, Pid: runtime.NamespaceMode_CONTAINER}
	if pod.PodNetwork {
		namespaces.Network = runtime.NamespaceMode_POD
	}
	config := &runtime.PodSandboxConfig{
		Metadata:     &runtime.PodSandboxMetadata{Namespace: "kube-system", Name: "thole-test", Uid: uuid.NewString()},
		Labels:       testLabels,
		LogDirectory: paths.TestPodLogs,
		Linux:        &runtime.LinuxPodSandboxConfig{CgroupParent: pod.CgroupParent, SecurityContext: &runtime.LinuxSandboxSecurityContext{NamespaceOptions: namespaces}},
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
		defer cancel()
		// Removing by label also cleans up after an agent that was killed during an earlier test.
		err = errors.Join(err, c.StopPods(ctx, testLabels, 0, true))
	}()

	sandbox, err := c.service.RunPodSandbox(ctx, &runtime.RunPodSandboxRequest{Config: config})
	if err != nil {
		return fmt.Errorf("start a sandbox: %w", err)
	}
	container, err := c.service.CreateContainer(ctx, &runtime.CreateContainerRequest{PodSandboxId: sandbox.PodSandboxId, SandboxConfig: config, Config: &runtime.ContainerConfig{
		Metadata: &runtime.ContainerMetadata{Name: "test"}, Image: &runtime.ImageSpec{Image: pod.Image}, LogPath: "test.log",
		Linux: &runtime.LinuxContainerConfig{SecurityContext: &runtime.LinuxContainerSecurityContext{NamespaceOptions: namespaces}},
	}})
	if err != nil {
		return fmt.Errorf("create a container: %w", err)
	}
	if _, err := c.service.StartContainer(ctx, &runtime.StartContainerRequest{ContainerId: container.ContainerId}); err != nil {
		return fmt.Errorf("start a container: %w", err)
	}
	return nil
}
