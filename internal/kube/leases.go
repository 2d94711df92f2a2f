package kube

import (
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
)

// LeaseHost returns the host name of the leader that holds a component's lease, or "".
func LeaseHost(lease coordinationv1.LeaseSpec) string {
	if lease.HolderIdentity == nil {
		return ""
	}
	holder := *lease.HolderIdentity
	return holder[:max(strings.LastIndex(holder, "_"), 0)]
}
