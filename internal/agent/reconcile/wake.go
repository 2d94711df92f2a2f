package reconcile

import "context"

// WakeOn runs a watch as a task, and asks for a pass whenever it reports a change.
// The watch must also report once when it has begun to listen.
func WakeOn(p *Pass, name string, watch func(ctx context.Context, changed func()) error) error {
	_, err := p.Go(Task{Name: name, Work: func(ctx context.Context, working func()) error {
		return watch(ctx, func() { working(); p.Wake() })
	}})
	return err
}
