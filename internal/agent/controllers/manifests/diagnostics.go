package manifests

import (
	"fmt"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/resources"
)

// problem is a failure whose text quotes no secret.
type problem struct{ id, text string }

// diagnostics publishes the failures that last. Many end by themselves, such as
// that of an object whose CRD was created a moment ago.
type diagnostics struct {
	after time.Duration
	since map[string]time.Time
}

func (d *diagnostics) publish(p *reconcile.Pass, id string, problems []problem) {
	var lasting []string
	since := map[string]time.Time{}
	for _, next := range problems {
		began, known := d.since[next.id]
		if !known {
			began = time.Now()
		}
		since[next.id] = began
		if left := d.after - time.Since(began); left > 0 {
			p.After(left)
		} else {
			lasting = append(lasting, next.text)
		}
	}
	d.since = since
	if len(lasting) > 0 {
		resources.Diagnostics.ID(id).Put(p, runtime.DiagnosticSpec{Message: andMore(lasting[0], len(lasting)), Details: lasting})
	}
}

func andMore(first string, count int) string {
	if count == 1 {
		return first
	}
	return fmt.Sprintf("%s (and %d more)", first, count-1)
}
