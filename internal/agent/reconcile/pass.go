package reconcile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"go.uber.org/zap"
	"go.yaml.in/yaml/v4"

	"github.com/tholepin/thole/internal/resources"
)

// Pass is one run of a controller. It reads the controller's inputs and writes
// its outputs; a write that fails makes the pass fail.
type Pass struct {
	resources.View
	Log *zap.Logger
	// Wake schedules another pass. It may be kept after this pass, and called from any goroutine.
	Wake func()

	ctx        context.Context
	rt         controller.Runtime
	tasks      *tasks
	written    map[key]bool
	again      time.Duration
	err        error
	unfinished error
}

type key struct{ namespace, typ, id string }

func keyOf(ptr resource.Pointer) key { return key{ptr.Namespace(), ptr.Type(), ptr.ID()} }

func newPass(ctx context.Context, rt controller.Runtime, log *zap.Logger, tasks *tasks) *Pass {
	tasks.beginPass()
	return &Pass{View: resources.View{Source: rt}, Log: log, Wake: rt.QueueReconcile, ctx: ctx, rt: rt, tasks: tasks, written: map[key]bool{}}
}

// After asks for another pass within the given time.
func (p *Pass) After(d time.Duration) {
	d = max(d, time.Millisecond)
	if p.again == 0 || d < p.again {
		p.again = d
	}
}

// At asks for another pass at a wall-clock time. Timers notice neither a clock change nor a
// suspended host, so a distant time is rechecked every few minutes.
func (p *Pass) At(t time.Time) { p.After(min(time.Until(t), 5*time.Minute)) }

// Unfinished publishes err, if not nil, as the controller's Wait without ending the pass. Use it
// when the pass can still write all of its outputs and return nil. A failure takes precedence over
// a Waiting error.
func (p *Pass) Unfinished(err error) {
	switch {
	case err == nil:
	case p.unfinished == nil, IsWaiting(p.unfinished) && !IsWaiting(err):
		p.unfinished = err
	case !IsWaiting(err):
		p.unfinished = fmt.Errorf("%w; %w", p.unfinished, err)
	}
}

// Err returns the error of the writes so far.
func (p *Pass) Err() error { return p.err }

// Put implements resources.Writer. An unchanged spec keeps its version.
func (p *Pass) Put(res resource.Resource) {
	md := res.Metadata()
	p.written[keyOf(md)] = true

	var err error
	switch current, exists := p.Lookup(md); {
	case !exists:
		err = p.rt.Create(p.ctx, res)
	case !sameSpec(current, res):
		*md = *current.Metadata()
		err = p.rt.Update(p.ctx, res)
	}
	if err != nil {
		p.err = errors.Join(p.err, fmt.Errorf("write %s: %w", resource.String(res), err))
	}
}

// Remove implements resources.Writer.
func (p *Pass) Remove(ptr resource.Pointer) {
	if err := p.rt.Destroy(p.ctx, ptr); err != nil && !state.IsNotFoundError(err) {
		p.err = errors.Join(p.err, fmt.Errorf("remove %s %q: %w", ptr.Type(), ptr.ID(), err))
	}
}

// removeStaleOutputs removes the owner's resources that this pass did not put.
func (p *Pass) removeStaleOutputs(owner string, outputs []resources.Ref) {
	for _, ref := range outputs {
		for _, res := range p.All(ref.Pointer()) {
			if md := res.Metadata(); md.Owner() == owner && !p.written[keyOf(md)] {
				p.Remove(md)
			}
		}
	}
}

// sameSpec also compares the YAML forms, because a spec that was stored and
// loaded may have nil where a fresh one has an empty list.
func sameSpec(a, b resource.Resource) bool {
	if reflect.DeepEqual(a.Spec(), b.Spec()) {
		return true
	}
	first, err1 := yaml.Marshal(a.Spec())
	second, err2 := yaml.Marshal(b.Spec())
	return err1 == nil && err2 == nil && bytes.Equal(first, second)
}
