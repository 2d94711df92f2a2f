package controlplane

import (
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// leaseTimes follows etcd's members, so the two components restart when a second control
// plane joins, and when the last but one leaves.
func leaseTimes(r resources.Reader) render.LeaseTimes {
	if membership := resources.EtcdMembership.Get(r); membership != nil && len(membership.Peers) == 0 {
		return render.SoleLease
	}
	return render.SharedLease
}
