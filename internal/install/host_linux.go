package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/tholepin/thole/internal/config/settings"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/host/systemd"
)

const (
	unit     systemd.Unit = "thole.service"
	unitFile              = "/etc/systemd/system/" + string(unit)
)

// Node is the agent's code that installing and uninstalling run in their own process.
// Configure and Reset need the agent to be stopped.
type Node interface {
	Running() bool
	Config() ([]byte, error)
	// Registered reports whether the host is in a Cluster API pool, from which it takes its config.
	Registered() (bool, error)
	Imported(config []byte) (bool, error)
	Configure(ctx context.Context, config []byte, agent settings.Settings) (warnings []string, err error)
	Reset(ctx context.Context, force bool, report Reporter) error
}

// Reporter prints what is being done.
type Reporter struct{ Out io.Writer }

// Step prints a line of progress.
func (r Reporter) Step(text string) { fmt.Fprintln(r.Out, text) }

// Warn prints a failure that does not stop the work.
func (r Reporter) Warn(err error) { fmt.Fprintln(r.Out, "warning:", err) }

// checkCaller makes sure that this process can do the agent's work, and reports
// whether systemd runs the agent.
func checkCaller(node Node) (supervised bool, err error) {
	if os.Geteuid() != 0 {
		return false, errors.New("this needs root; run it with sudo")
	}
	if probe.Systemd() {
		ours, _ := os.Readlink("/proc/self/ns/mnt")
		if hosts, err := os.Readlink("/proc/1/ns/mnt"); err == nil && hosts != ours {
			return false, errors.New("this shell is in a separate mount namespace, and would not see the node's mounts; run the command under 'nsenter -t 1 -m'")
		}
		supervised = unit.Active()
	}
	if !supervised && node.Running() {
		return false, fmt.Errorf("an agent runs that is not %s; stop it, and whatever starts it again, first", unit)
	}
	return supervised, nil
}
