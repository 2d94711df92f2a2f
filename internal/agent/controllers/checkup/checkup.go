// Package checkup runs the checks of "thole doctor" on the node's own host, and reports damaged
// state files.
//
// Every finding is logged. Only errors become Diagnostics, because any Diagnostic fails the
// cluster's health checks, and a warning about swap or disk space must not. No other controller
// waits for these checks.
package checkup

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/doctor"
	"github.com/tholepin/thole/internal/resources"
)

// recheckPeriod is how soon a Diagnostic clears after its cause is fixed.
const recheckPeriod = 15 * time.Second

// Controller examines the host at start, when the config changes, and periodically while there is
// an error, but not during a reboot, shutdown or reset. It sets subject.Model itself.
func Controller(subject doctor.Subject) reconcile.Controller {
	return controller(subject, doctor.Examine)
}

func controller(subject doctor.Subject, examine func(context.Context, doctor.Subject) doctor.Findings) reconcile.Controller {
	var logged map[string]bool
	return reconcile.Controller{
		Name:    "doctor",
		Inputs:  []resources.Ref{resources.Model, resources.Intent},
		Outputs: []resources.Ref{resources.Diagnostics},
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			// A reset drops the config first, and the node's own links and keys would then look like another's.
			if resources.Intent.Get(p) != nil {
				return nil
			}
			subject.Model = resources.Model.Get(p)
			seen := map[string]bool{}
			for _, finding := range examine(ctx, subject) {
				// The commands tell apart several firewalls, which share an ID. The message is left out,
				// because it can contain a changing figure such as the free space.
				key := fmt.Sprint(finding.ID, finding.Severity, finding.Commands)
				if seen[key] = true; !logged[key] {
					p.Log.Warn(finding.Message, zap.String("severity", string(finding.Severity)), zap.String("remedy", finding.Remedy), zap.Strings("commands", finding.Commands))
				}
				if finding.Severity == doctor.Error {
					resources.Diagnostics.ID("doctor-"+finding.ID).Put(p, runtime.DiagnosticSpec{
						Message: finding.Message, Details: slices.Concat([]string{finding.Remedy}, finding.Commands),
					})
					p.After(recheckPeriod)
				}
			}
			logged = seen
			return nil
		},
	}
}
