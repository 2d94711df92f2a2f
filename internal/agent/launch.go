package agent

import (
	"context"
	"os"

	"github.com/tholepin/thole/internal/agent/controllers/selfupgrade"
)

// Launch executes the release of Thole that this node has been upgraded to, and returns only if
// that is this program. It returns the program to execute when Run asks for a restart.
func Launch() (installed string, err error) {
	// Run refuses in these cases, and says why. A second agent must not end the trial of the first.
	if os.Geteuid() != 0 || (Offline{}).Running() {
		return os.Executable()
	}
	return selfupgrade.Launch()
}

// WatchdogCommand is the command that must call RunWatchdog.
const WatchdogCommand = selfupgrade.WatchdogCommand

// RunWatchdog kills the agent that has started it, unless its release passes its trial in time.
func RunWatchdog(ctx context.Context, agentPID int) error {
	return selfupgrade.Watchdog(ctx, agentPID, selfupgrade.TrialLimit)
}
