package controlplane

import (
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// leaseTimes chooses the leader election timings by whether this is the only etcd member. The
// controller manager and the scheduler therefore restart when a second control plane joins, and
// when the last but one leaves.
func leaseTimes(r resources.Reader) render.LeaseTimes {
	if membership := resources.EtcdMembership.Get(r); membership != nil && len(membership.Peers) == 0 {
		return render.SingleControlPlaneLease
	}
	return render.MultiControlPlaneLease
}
