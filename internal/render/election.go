package render

import (
	"time"

	"github.com/tholepin/thole/internal/config"
)

// LeaseTimes are the times of the controller manager's and the scheduler's leader election.
// A leader exits if it cannot renew its lease within RenewDeadline, and a leader that has
// died is replaced after Duration.
type LeaseTimes struct {
	Duration, RenewDeadline time.Duration
}

var (
	// MultiControlPlaneLease is for a control plane with peers, whose API servers take over through KubePrism.
	MultiControlPlaneLease = LeaseTimes{Duration: 25 * time.Second, RenewDeadline: 20 * time.Second}
	// SingleControlPlaneLease is for a cluster's only control plane. It outlasts a restart of the API server,
	// and a failed trial of a config change with its rollback. A long lease delays nothing:
	// no other node waits to lead, and the agent releases the lease of a leader that has exited.
	SingleControlPlaneLease = LeaseTimes{Duration: 130 * time.Second, RenewDeadline: 2 * time.Minute}
)

// setsLeaseTimes reports whether the user sets either lease time. Thole then sets neither,
// because the two must fit each other.
func setsLeaseTimes(extra config.Args) bool {
	return argValues(extra, "leader-elect-lease-duration") != nil || argValues(extra, "leader-elect-renew-deadline") != nil
}
