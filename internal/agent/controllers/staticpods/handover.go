package staticpods

import "time"

const (
	// noticeTime covers the kubelet's next look at its pods, and the unmounting after it.
	// The pod's folder can be gone before then.
	noticeTime = 2500 * time.Millisecond
	// cleanUpTime is how long a busy kubelet takes over a pod that has stopped.
	cleanUpTime = 6 * time.Second
	// stopLimit is more than a pod may take to stop.
	stopLimit = 45 * time.Second
	// startLimit is more than the kubelet puts a pod off.
	startLimit = 20 * time.Second
)

// handover takes the kubelet from one version of a pod to the next.
//
// For a while the list has neither: a kubelet that hears of the new pod while it is
// still stopping the old puts it off for ten to fifteen seconds.
//
// A kubelet that has not reached an API server since it started stops no pod, and
// starts no other of the same name. If it does reach one later, it may first wait two
// minutes for the volumes of the pod that is gone. Only a restart makes it forget.
type handover struct {
	// offered is true once the list has the new pod.
	offered bool
	// heard is when the kubelet fetched the list as this stage has it; zero until then.
	heard                 time.Time
	lastRunning, lastLive time.Time
}

// sighting is what there is of a component's pod.
type sighting struct {
	// running is true of its container, and live of its sandbox.
	running, live bool
	// outdated means that the live sandbox is not the new pod's.
	outdated bool
	// remains is true until the kubelet has removed the pod's folder.
	remains bool
	// blocked is true while no version of the pod may run.
	blocked bool
}

// move is what a handover asks for.
type move int

const (
	withhold move = iota
	// stopContainers goes with withholding. Only the kubelet stops the sandbox, which shows that it has let go.
	stopContainers
	offer
	// evict stops the sandbox and restarts the kubelet, and ends the handover.
	evict
	finish
)

func (h *handover) hear(now time.Time) {
	if h.heard.IsZero() {
		h.heard = now
	}
}

func (h *handover) next(pod sighting, now time.Time) move {
	var sinceHeard time.Duration
	if !h.heard.IsZero() {
		sinceHeard = now.Sub(h.heard)
	}
	if pod.running {
		h.lastRunning = now
	}
	if pod.live {
		h.lastLive = now
	}
	switch stopped := now.Sub(h.lastLive); {
	case h.offered && (pod.outdated || pod.blocked):
		// An outdated pod was only just starting when it was withdrawn.
		h.offered, h.heard = false, time.Time{}
		return withhold
	case pod.blocked && !pod.running:
		return withhold
	case h.offered && pod.live, !h.offered && sinceHeard > stopLimit:
		return finish
	case h.offered && sinceHeard > startLimit:
		return evict
	case h.offered:
		return offer
	case stopped > noticeTime && !pod.remains, stopped > cleanUpTime:
		h.offered, h.heard = true, time.Time{}
		return offer
	case pod.running && sinceHeard > noticeTime:
		return stopContainers
	case pod.live && min(sinceHeard, now.Sub(h.lastRunning)) > cleanUpTime:
		return evict
	default:
		return withhold
	}
}
