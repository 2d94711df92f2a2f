package cri

import (
	"context"
	"slices"
	"time"

	runtime "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/tholepin/thole/internal/host/logfile"
)

// Run is the state of a one-container pod in its live sandbox.
type Run struct {
	// Annotations are the pod's, or nil if it has no live sandbox.
	Annotations map[string]string
	Running     bool
	// ID and Created are those of the pod's newest container.
	ID      string
	Created time.Time
	// Crash is the container's last failure in this sandbox, if it has had one.
	Crash *Crash
}

// Crash is a container that exited with an error or ran out of memory.
type Crash struct {
	ExitCode int32
	// Cause is the container's termination message, or the line of its log that says why it ended.
	Cause   string
	Started time.Time
	// Count is how often the container has ended in a row.
	Count int
}

// killed is the exit code of a container that got SIGKILL.
const killed = 137

// Latest returns the state of the newest sandbox of the named pod.
func (c *Client) Latest(ctx context.Context, namespace, name string) (Run, error) {
	pods, err := c.Pods(ctx, map[string]string{"io.kubernetes.pod.namespace": namespace, "io.kubernetes.pod.name": name})
	if len(pods) == 0 || !pods[0].Live() {
		return Run{}, err
	}
	containers := pods[0].Containers
	run := Run{Annotations: pods[0].Annotations, Running: len(containers) > 0 && containers[0].State == runtime.ContainerState_CONTAINER_RUNNING}
	if len(containers) > 0 {
		run.ID, run.Created = containers[0].Id, time.Unix(0, containers[0].CreatedAt)
	}

	i := slices.IndexFunc(containers, func(container *runtime.Container) bool {
		return container.State == runtime.ContainerState_CONTAINER_EXITED
	})
	if i < 0 {
		return run, nil
	}
	status, _, err := c.Container(ctx, containers[i].Id)
	outOfMemory := status.GetReason() == "OOMKilled"
	if err != nil || status.ExitCode == 0 || status.ExitCode == killed && !outOfMemory {
		return run, err
	}
	run.Crash = &Crash{ExitCode: status.ExitCode, Cause: status.Message, Started: time.Unix(0, status.CreatedAt), Count: int(status.GetMetadata().GetAttempt()) + 1}
	if outOfMemory {
		run.Crash.Cause = "it ran out of memory"
	} else if run.Crash.Cause == "" {
		run.Crash.Cause = logfile.Cause(status.LogPath, 0)
	}
	return run, nil
}
