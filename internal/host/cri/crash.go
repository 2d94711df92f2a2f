package cri

import (
	"context"
	"slices"

	runtime "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/tholepin/thole/internal/host/logfile"
)

// Crash is a container that failed by itself.
type Crash struct {
	ExitCode int32
	// Cause is the line of its log that says why.
	Cause string
	// Annotations are those of its pod.
	Annotations map[string]string
}

// LastCrash returns the failure of a one-container pod, if the pod is live and
// its container's latest run has failed, or follows one that did.
func (c *Client) LastCrash(ctx context.Context, namespace, name string) (*Crash, error) {
	pods, err := c.Pods(ctx, map[string]string{"io.kubernetes.pod.namespace": namespace, "io.kubernetes.pod.name": name})
	if len(pods) == 0 || pods[0].State != runtime.PodSandboxState_SANDBOX_READY {
		return nil, err
	}
	containers := pods[0].Containers
	i := slices.IndexFunc(containers, func(container *runtime.Container) bool {
		return container.State == runtime.ContainerState_CONTAINER_EXITED
	})
	if i < 0 {
		return nil, nil
	}
	status, _, err := c.Container(ctx, containers[i].Id)
	if err != nil || status.ExitCode == 0 {
		return nil, err
	}
	crash := &Crash{ExitCode: status.ExitCode, Cause: status.Message, Annotations: pods[0].Annotations}
	if status.Reason == "OOMKilled" {
		crash.Cause = "it ran out of memory"
	} else if crash.Cause == "" {
		crash.Cause = logfile.Cause(status.LogPath)
	}
	return crash, nil
}
