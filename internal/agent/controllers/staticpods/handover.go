package staticpods

import "time"

const (
	// noticeTime is the time for the kubelet to notice that a pod has changed, and to unmount its
	// volumes. The pod's folder can be gone before then.
	noticeTime = 2500 * time.Millisecond
	// cleanUpTime is how long a busy kubelet takes to clean up a stopped pod.
	cleanUpTime = 6 * time.Second
	// stopLimit is longer than any of the pods may take to stop.
	stopLimit = 45 * time.Second
	// startLimit is longer than the kubelet ever delays a pod's start.
	startLimit = 20 * time.Second
)

// handover is the state machine that replaces a static pod with a new version.
//
// The list first has neither version: a kubelet that sees the new pod while it is still stopping
// the old one delays it by ten to fifteen seconds.
//
// A kubelet (seen with 1.34.3) that has not reached an API server since it started stops no pod,
// and starts no other of the same name, so a config could never mend a crashing API server. If it
// reaches one later, it may first wait two minutes for the removed pod's volumes. Only restarting
// the kubelet clears either state. test/e2e/config reproduces the first.
type handover struct {
	// listed is true once the list has the new pod.
	listed bool
	// fetchedAt is when the kubelet first fetched the list after listed last changed, or zero if it
	// has not yet.
	fetchedAt             time.Time
	lastRunning, lastLive time.Time
}

// podState is what the runtime and the disk show of a component's pod.
type podState struct {
	// running is true if its container runs, and live if its sandbox is ready.
	running, live bool
	// outdated is true if the live sandbox belongs to another version of the pod.
	outdated bool
	// remains is true until the kubelet has removed the pod's folder.
	remains bool
	// blocked is true while no version of the pod may run; see stopsWithEtcd.
	blocked bool
}

// action is what a handover needs done next.
type action int

const (
	// omitPod leaves the pod out of the list.
	omitPod action = iota
	// stopContainers also keeps the pod out of the list. The sandbox is left to the kubelet,
	// because its stop is the sign that the kubelet is done with the pod.
	stopContainers
	// listPod puts the new pod in the list.
	listPod
	// restartKubelet stops the sandbox, restarts the kubelet, and ends the handover.
	restartKubelet
	finish
)

func (h *handover) markFetched(now time.Time) {
	if h.fetchedAt.IsZero() {
		h.fetchedAt = now
	}
}

func (h *handover) next(pod podState, now time.Time) action {
	var sinceFetched time.Duration
	if !h.fetchedAt.IsZero() {
		sinceFetched = now.Sub(h.fetchedAt)
	}
	if pod.running {
		h.lastRunning = now
	}
	if pod.live {
		h.lastLive = now
	}
	switch stopped := now.Sub(h.lastLive); {
	case h.listed && (pod.outdated || pod.blocked):
		// Unlist the pod again. An outdated sandbox at this stage means that the old pod was only
		// just starting when it was unlisted.
		h.listed, h.fetchedAt = false, time.Time{}
		return omitPod
	case pod.blocked && !pod.running:
		return omitPod
	case h.listed && pod.live, !h.listed && sinceFetched > stopLimit:
		return finish
	case h.listed && sinceFetched > startLimit:
		return restartKubelet
	case h.listed:
		return listPod
	case stopped > noticeTime && !pod.remains, stopped > cleanUpTime:
		h.listed, h.fetchedAt = true, time.Time{}
		return listPod
	case pod.running && sinceFetched > noticeTime:
		return stopContainers
	case pod.live && min(sinceFetched, now.Sub(h.lastRunning)) > cleanUpTime:
		return restartKubelet
	default:
		return omitPod
	}
}
