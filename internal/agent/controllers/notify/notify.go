// Package notify tells systemd that the agent is ready, and what it waits for.
//
// Ready means that the config is loaded, the controllers run, and the firewall controller has made
// one attempt. It cannot mean that the node is healthy: a node waits for its cluster, whose setup
// may be waiting for "systemctl start" to return.
package notify

import (
	"context"
	"fmt"
	"strings"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/resources"
)

// Controller sends the notifications. It does nothing unless systemd has provided a socket.
func Controller() reconcile.Controller {
	var sent string
	return reconcile.Controller{
		Name:   "systemd",
		Inputs: []resources.Ref{resources.Waits, resources.FirewallTried},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			message := "STATUS=" + status(resources.Waits.List(p))
			if resources.FirewallTried.Get(p) != nil {
				message += "\n" + daemon.SdNotifyReady
			}
			if message == sent {
				return nil
			}
			if _, err := daemon.SdNotify(false, message); err != nil {
				return fmt.Errorf("notify systemd: %w", err)
			}
			sent = message
			return nil
		},
	}
}

// status is the first failure, or else the first wait, on one line.
func status(waits []resources.Item[resources.Wait]) string {
	if len(waits) == 0 {
		return "running"
	}
	first := waits[0].Spec
	for _, wait := range waits {
		if wait.Spec.Failing {
			first = wait.Spec
			break
		}
	}
	// Truncate, because systemd discards a message that is too long.
	return fmt.Sprintf("%.500s", strings.Join(strings.Fields(first.Reason), " "))
}
