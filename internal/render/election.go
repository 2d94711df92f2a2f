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
	// SharedLease is for a control plane with peers, whose API servers take over through KubePrism.
	SharedLease = LeaseTimes{Duration: 25 * time.Second, RenewDeadline: 20 * time.Second}
	// SoleLease outlasts a restart of the only API server, and a failed trial with its rollback.
	// No other node waits to lead, and the agent frees the lease of a leader that has ended.
	SoleLease = LeaseTimes{Duration: 130 * time.Second, RenewDeadline: 2 * time.Minute}
)

// setsLeaseTimes tells when to leave both to the user, as they must fit each other.
func setsLeaseTimes(extra config.Args) bool {
	return argValues(extra, "leader-elect-lease-duration") != nil || argValues(extra, "leader-elect-renew-deadline") != nil
}
