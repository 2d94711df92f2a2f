package rollout

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"

	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/store"
)

// Checks are how a guard learns about a spec.
type Checks[T any] struct {
	// Ask returns the program's objection to a spec, if it has one. An error means
	// that it could not be asked.
	Ask func(ctx context.Context, spec T) (objection string, err error)
	// Observe looks at the spec that is on trial.
	Observe func(id string) Evidence
}

// Guard decides which spec of one component runs. Its controller reads the
// Model, and writes Diagnostics.
type Guard[T any] struct {
	name  string
	store *store.Store

	record       *record[T]
	healthySince time.Time
	objection    string
	poll         reconcile.Poller
}

// New returns the guard of a component.
func New[T any](disk *store.Store, name string) *Guard[T] { return &Guard[T]{name: name, store: disk} }

func (g *Guard[T]) entry() store.Entry[record[T]] { return store.Entry[record[T]]("rollout-" + g.name) }

func (g *Guard[T]) load() (err error) {
	if g.record == nil {
		if g.record, err = g.entry().Load(g.store); g.record == nil {
			g.record = &record[T]{}
		}
	}
	return err
}

// InUse returns the specs that run or may run again, the one that runs first.
func (g *Guard[T]) InUse() ([]T, error) {
	err := g.load()
	var specs []T
	for _, version := range []*Version[T]{g.record.Trial, g.record.Good} {
		if version != nil {
			specs = append(specs, version.Spec)
		}
	}
	return specs, err
}

// LastGood returns the last spec of a component that proved itself, or nil.
func LastGood[T any](disk *store.Store, name string) *T {
	g := New[T](disk, name)
	if g.load() != nil || g.record.Good == nil {
		return nil
	}
	return &g.record.Good.Spec
}

// Forget is for a component that no longer runs.
func (g *Guard[T]) Forget() error {
	g.record = &record[T]{}
	return g.entry().Remove(g.store)
}

// Choose returns the spec to run: the wanted one, or else the last good one.
func (g *Guard[T]) Choose(p *reconcile.Pass, wanted Version[T], checks Checks[T]) Version[T] {
	p.Unfinished(g.load())
	context := contextOf(p)
	next := g.record.want(wanted, context, !g.healthySince.IsZero())

	if next.Trial == nil && next.Rejection == nil && (next.Good == nil || next.Good.ID != wanted.ID) {
		next = g.begin(p, next, wanted, context, checks)
	}
	if next.Trial != nil {
		next = g.observe(p, next, context, checks)
	} else {
		g.healthySince = time.Time{}
		g.poll.Reset()
	}
	if next != *g.record {
		// A full disk must not keep a bad spec running.
		p.Unfinished(g.entry().Save(g.store, next))
		g.record = &next
	}

	if next.Rejection != nil {
		g.diagnose(p, wanted)
	}
	if next.Trial != nil || next.Good.ID == wanted.ID {
		return wanted
	}
	return *next.Good
}

// begin starts a trial once the program has no objection. With nothing running
// that is worth keeping, it is not asked.
func (g *Guard[T]) begin(p *reconcile.Pass, next record[T], wanted Version[T], context string, checks Checks[T]) record[T] {
	g.healthySince = time.Time{}
	if next.Good != nil {
		objection, err := g.ask(p, wanted, context, checks)
		if err != nil {
			p.Unfinished(err)
			return next
		}
		if objection != "" {
			next.Rejection = &rejection{ID: wanted.ID, Context: context, Cause: objection}
			return next
		}
	}
	next.Trial = &wanted
	return next
}

func (g *Guard[T]) ask(p *reconcile.Pass, wanted Version[T], key string, checks Checks[T]) (string, error) {
	done, err := p.Go(reconcile.Task{
		Name: "ask", Key: wanted.ID + key, Retry: reconcile.Backoff{First: time.Second, Longest: 30 * time.Second},
		Work: func(ctx context.Context, _ func()) (err error) {
			g.objection, err = checks.Ask(ctx, wanted.Spec)
			return err
		},
	})
	if err := reconcile.Until(done, err, "the new "+g.name+"'s word on its flags"); err != nil {
		return "", err
	}
	return g.objection, nil
}

func (g *Guard[T]) observe(p *reconcile.Pass, next record[T], context string, checks Checks[T]) record[T] {
	evidence, now := checks.Observe(next.Trial.ID), time.Now()
	switch {
	case !evidence.Healthy:
		g.healthySince = time.Time{}
		p.After(max(g.poll.Next(), shortestLook(next.Good != nil)))
		return next.judge(evidence, 0, context)
	case g.healthySince.IsZero():
		g.healthySince = now
	}
	p.After(2 * time.Second)
	return next.judge(evidence, now.Sub(g.healthySince), context)
}

// shortestLook is the least time between two looks at a spec that is not healthy yet.
// With nothing to go back to there is no hurry, and a starting node needs its processor.
func shortestLook(canRollBack bool) time.Duration {
	if canRollBack {
		return 200 * time.Millisecond
	}
	return time.Second
}

func (g *Guard[T]) diagnose(p *reconcile.Pass, wanted Version[T]) {
	rejected, outcome := g.record.Rejection, "refused a change to %s, and keeps running as it was"
	if rejected.Ran {
		outcome = "was rolled back after a change to %s"
	}
	message := fmt.Sprintf("%s "+outcome+": %s", g.name, changes(g.record.Good.Settings, wanted.Settings), rejected.Cause)
	diagnostic := resources.Diagnostics.ID(g.name + "-change-rejected")
	if diagnostic.Get(p) == nil {
		p.Log.Warn(message)
	}
	diagnostic.Put(p, runtime.DiagnosticSpec{Message: message, Details: []string{"the machine config still has this change; correct or undo it"}})
}

// contextOf changes with the config's files, as a spec may have failed for want of one.
func contextOf(r resources.Reader) string {
	model := resources.Model.Get(r)
	if model == nil {
		return ""
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, model.HostChanges.Files)))
}
