package controlplane

import (
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/resources"
)

// headStartLimit is below the 45 s after which Linux by default breaks a file lease.
const headStartLimit = 35 * time.Second

// headStart starts the controller manager or the scheduler while the API server is still creating
// its RBAC roles and the CPU is idle. Either would exit if it sent a request that early, so a file
// lease blocks it when it opens its kubeconfig.
//
// It is tried once. If the lease cannot be taken or runs out, the pod waits for the API server as
// usual.
type headStart struct {
	// ends is zero until begin is called. release is nil unless the lease is in place.
	ends    time.Time
	release func() error
}

// wantsHeadStart is true only in a new cluster, where everything else waits for these two
// components. On a joining node they would not be the leaders, and after a reboot other pods need
// the CPU more.
func (c *component) wantsHeadStart(membership resources.Membership, server resources.APIServerHealth) bool {
	return c.name != k8s.APIServerID && membership.Voting && server.Answers && !server.HasServed && !c.hasRun() && !hasJoined(membership)
}

// begin takes the file lease, and reports whether it succeeded.
func (h *headStart) begin(p *reconcile.Pass, kubeconfig string, limit time.Duration) bool {
	if !h.ends.IsZero() {
		return false
	}
	h.ends = time.Now().Add(limit)
	var err error
	if h.release, err = files.BlockOpens(kubeconfig); err != nil {
		p.Log.Info("starting only once the API server is ready", zap.Error(err))
		return false
	}
	p.Log.Info("starting ahead of the API server")
	p.At(h.ends)
	return true
}

// stillBlocked reports whether the lease remains in place. It releases one that has run out or is
// no longer needed.
func (h *headStart) stillBlocked(p *reconcile.Pass, needed bool) bool {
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
