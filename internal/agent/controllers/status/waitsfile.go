package status

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/resources"
)

// WaitsFile keeps the waits in a file too, for whoever looks at a node whose agent is down.
func WaitsFile(path string) reconcile.Controller {
	return reconcile.Controller{
		Name: "waits-file", Inputs: []resources.Ref{resources.Waits},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			var text strings.Builder
			for _, wait := range resources.Waits.List(p) {
				fmt.Fprintf(&text, "%s\t%s\t%s\n", wait.ID, map[bool]string{false: "waiting", true: "failing"}[wait.Spec.Failing], wait.Spec.Reason)
			}
			// Like a log, it is not synced, and a failure to write it must not become a wait itself.
			_ = os.WriteFile(path, []byte(text.String()), 0o600)
			return nil
		},
	}
}
