// Package checkup runs the probes of "thole doctor" on the node's own host.
//
// Every finding is logged. Only errors become Diagnostics, as one of those fails
// the cluster's health checks, which swap or a full-looking disk must not do.
// Nothing waits for a checkup.
package checkup

import (
	"context"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/doctor"
	"github.com/tholepin/thole/internal/resources"
)

// recheckPeriod is how long a Diagnostic outlasts its remedy.
const recheckPeriod = 15 * time.Second

// Controller examines the host at start, when the config changes, and for as
// long as there is an error. It fills in the subject's config.
func Controller(subject doctor.Subject) reconcile.Controller {
	var logged map[string]doctor.Severity
	return reconcile.Controller{
		Name:    "doctor",
		Inputs:  []resources.Ref{resources.Model},
		Outputs: []resources.Ref{resources.Diagnostics},
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			subject.Model = resources.Model.Get(p)
			seen := map[string]doctor.Severity{}
			for _, finding := range doctor.Examine(ctx, subject) {
				if seen[finding.ID] = finding.Severity; logged[finding.ID] != finding.Severity {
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
