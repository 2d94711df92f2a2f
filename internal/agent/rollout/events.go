package rollout

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tholepin/thole/internal/resources"
)

const keptEvents = 100

// Event adds to the node's list of what has happened to its config.
func (r *Rollout) Event(ctx context.Context, outcome resources.ConfigOutcome, message string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	event := func(number int) resources.Single[resources.ConfigEvent] {
		return resources.ConfigEvents.ID(fmt.Sprintf("%06d", number))
	}
	r.events++
	ctx = context.WithoutCancel(ctx)
	return errors.Join(
		resources.Replace(ctx, r.state, event(r.events).New(resources.ConfigEvent{Time: time.Now(), Outcome: outcome, Message: message})),
		resources.Delete(ctx, r.state, event(r.events-keptEvents).Pointer()))
}
