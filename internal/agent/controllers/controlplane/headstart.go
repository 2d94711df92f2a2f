package controlplane

import (
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/resources"
)

// headStartLimit is within the 45 s after which Linux usually ends a hold.
const headStartLimit = 35 * time.Second

// headStart lets the controller manager or the scheduler start while the API server
// makes its roles, which leaves the processor idle. Either would exit if it asked for
// anything that early, so it is held where it opens its kubeconfig.
//
// It is tried once. If it cannot be had, or runs out, the pod waits for the server.
type headStart struct {
	// ends is zero until it has been tried, and release nil unless it is under way.
	ends    time.Time
	release func() error
}

// wantsHeadStart is for a new cluster, in which all else waits for these two. A joiner's
// would only stand by, and after a boot the node's other pods need the processor more.
func (c *component) wantsHeadStart(membership resources.Membership, server resources.APIServerHealth) bool {
	return c.name != k8s.APIServerID && membership.Voting && server.Answers && !server.HasServed && !c.hasRun() && !hasJoined(membership)
}

// begin reports whether the component is now held.
func (h *headStart) begin(p *reconcile.Pass, kubeconfig string, limit time.Duration) bool {
	if !h.ends.IsZero() {
		return false
	}
	h.ends = time.Now().Add(limit)
	var err error
	if h.release, err = files.Hold(kubeconfig); err != nil {
		p.Log.Info("starting only once the API server is ready", zap.Error(err))
		return false
	}
	p.Log.Info("starting ahead of the API server")
	p.At(h.ends)
	return true
}

// goesOn reports whether the component is still held, and otherwise lets it go.
func (h *headStart) goesOn(p *reconcile.Pass, needed bool) bool {
	if h.release == nil {
		return false
	}
	if needed && time.Now().Before(h.ends) {
		p.At(h.ends)
		return true
	}
	p.Unfinished(h.release())
	h.release = nil
	return false
}
