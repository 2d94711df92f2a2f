package reconcile_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sync/errgroup"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/resources"
)

var (
	input  = resources.HostPrepared
	output = resources.Programs
)

func TestOutputsFollowTheOutcome(t *testing.T) {
	env := reconciletest.New(t)
	output.ID("someone else's").Put(env, resources.Program{})
	env.Start(reconcile.Controller{
		Name: "copy", Inputs: []resources.Ref{input}, Outputs: []resources.Ref{output},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			switch given := input.Get(p); {
			case given == nil:
			case given.Note == "wait":
				return reconcile.Waiting("the %s", "tide")
			case given.Note == "fail":
				return errors.New("it broke")
			default:
				output.ID(given.Note).Put(p, resources.Program{Image: "same"})
			}
			return nil
		},
	})
	expect := func(wait resources.Wait, ids ...string) {
		t.Helper()
		env.Eventually(func(t *assert.CollectT) {
			var have []string
			for _, item := range output.List(env) {
				have = append(have, item.ID)
			}
			assert.Equal(t, append(ids, "someone else's"), have)
			assert.Equal(t, wait, env.Wait("copy"))
		})
	}

	input.Put(env, resources.Milestone{Note: "a"})
	expect(resources.Wait{}, "a")
	input.Put(env, resources.Milestone{Note: "wait"})
	expect(resources.Wait{Reason: "waiting for the tide"}, "a")
	input.Put(env, resources.Milestone{Note: "fail"})
	expect(resources.Wait{Reason: "it broke", Failing: true}, "a")
	input.Put(env, resources.Milestone{Note: "a"})
	expect(resources.Wait{}, "a")
	assert.Equal(t, "1", output.ID("a").Version(env), "an unchanged spec keeps its version")

	input.Put(env, resources.Milestone{Note: "b"})
	expect(resources.Wait{}, "b")
	input.Remove(env)
	expect(resources.Wait{})
}

func TestFailureIsRetried(t *testing.T) {
	env := reconciletest.New(t)
	var passes atomic.Int32
	env.Start(reconcile.Controller{Name: "flaky", Outputs: []resources.Ref{input}, Reconcile: func(_ context.Context, p *reconcile.Pass) error {
		if passes.Add(1) < 3 {
			return errors.New("not yet")
		}
		input.Put(p, resources.Milestone{})
		return nil
	}})
	env.Eventually(func(t *assert.CollectT) { assert.NotNil(t, input.Get(env)) })
}

func TestTaskLivesAsLongAsItIsAskedFor(t *testing.T) {
	env := reconciletest.New(t)
	events := make(chan string, 10)
	env.Start(reconcile.Controller{Name: "server", Inputs: []resources.Ref{input}, Reconcile: func(_ context.Context, p *reconcile.Pass) error {
		given := input.Get(p)
		if given == nil {
			return nil
		}
		working, err := p.Go(reconcile.Task{Name: "serve", Key: given.Note, Work: func(ctx context.Context, working func()) error {
			if given.Note == "bad" {
				return errors.New("no port")
			}
			events <- "start " + given.Note
			working()
			<-ctx.Done()
			events <- "stop " + given.Note
			return nil
		}})
		return reconcile.Until(working, err, "the port")
	}})

	input.Put(env, resources.Milestone{Note: "a"})
	assert.Equal(t, "start a", <-events)
	input.Put(env, resources.Milestone{Note: "bad"})
	assert.Equal(t, "stop a", <-events)
	env.Eventually(func(t *assert.CollectT) { assert.Equal(t, "get the port: no port", env.Wait("server").Reason) })
	input.Put(env, resources.Milestone{Note: "b"})
	assert.Equal(t, "start b", <-events)
	input.Remove(env)
	assert.Equal(t, "stop b", <-events)
}

func TestAPanicIsADiagnosticAndIsRetried(t *testing.T) {
	for name, run := range map[string]func(*reconcile.Pass, func()){
		"in a pass": func(_ *reconcile.Pass, work func()) { work() },
		"in a task whose errors are ignored": func(p *reconcile.Pass, work func()) {
			_, _ = p.Go(reconcile.Task{Name: "work", Work: func(context.Context, func()) error { work(); return nil }})
		},
		"in a goroutine of a task": func(p *reconcile.Pass, work func()) {
			_, _ = p.Go(reconcile.Task{Name: "work", Work: func(context.Context, func()) error {
				var group errgroup.Group
				group.Go(reconcile.Recovering(func() error { work(); return nil }))
				return group.Wait()
			}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			env := reconciletest.New(t)
			var fixed, finished atomic.Bool
			diagnostic := resources.Diagnostics.ID("controller-buggy-panicked")
			env.Start(reconcile.Controller{Name: "buggy", Reconcile: func(_ context.Context, p *reconcile.Pass) error {
				run(p, func() {
					if !fixed.Load() {
						panic("out of range")
					}
					finished.Store(true)
				})
				return nil
			}})
			env.Eventually(func(t *assert.CollectT) {
				assert.True(t, env.Wait("buggy").Failing)
				assert.Contains(t, env.Wait("buggy").Reason, "out of range")
				if found := diagnostic.Get(env); assert.NotNil(t, found) {
					assert.Contains(t, found.Message, "out of range")
				}
			})
			fixed.Store(true)
			env.Eventually(func(t *assert.CollectT) {
				assert.True(t, finished.Load())
				assert.Zero(t, env.Wait("buggy"))
				assert.Nil(t, diagnostic.Get(env))
			})
		})
	}
}
