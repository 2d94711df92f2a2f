package staticpods

import (
	"context"
	"slices"
	"time"

	runtime "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
)

const (
	handoverPoll = 100 * time.Millisecond
	// noticeTime covers the kubelet's next look at its pods, and the unmounting after it.
	// The pod's folder can be gone before then.
	noticeTime = 2500 * time.Millisecond
	// cleanUpTime is how long a busy kubelet takes over a pod that has stopped.
	cleanUpTime = 6 * time.Second
	// handoverLimit is more than a pod may take to stop.
	handoverLimit = 40 * time.Second
)

// Predecessor says what is left of a component's pod.
type Predecessor struct {
	Running bool
	// Remains is true until the kubelet has removed the pod's folder.
	Remains bool
}

// FindPredecessor returns the function that looks for a component's pod.
func FindPredecessor(containers *cri.Client) func(context.Context, string) Predecessor {
	return func(ctx context.Context, component string) Predecessor {
		// With no answer there is nothing to wait for.
		pods, _ := containers.Pods(ctx, render.ComponentSelector(component))
		return Predecessor{
			Running: slices.ContainsFunc(pods, func(pod cri.Pod) bool { return pod.State == runtime.PodSandboxState_SANDBOX_READY }),
			Remains: slices.ContainsFunc(pods, func(pod cri.Pod) bool { return files.Exists(paths.KubeletData + "/pods/" + pod.GetMetadata().GetUid()) }),
		}
	}
}

// handover is the time between two versions of a pod, in which the list has
// neither. A kubelet that hears of the new one while it is still stopping the
// old puts it off for ten to fifteen seconds.
type handover struct {
	began, lastRunning time.Time
}

// over notes what is left of the old pod, and reports whether the new may start.
func (h *handover) over(old Predecessor, now time.Time) bool {
	if old.Running {
		h.lastRunning = now
	}
	stopped := now.Sub(h.lastRunning)
	return stopped > noticeTime && !old.Remains || stopped > cleanUpTime || now.Sub(h.began) > handoverLimit
}
