package reconcile

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
)

// Task is work that outlasts a pass: a download, a watch, a server.
type Task struct {
	Name string
	// Key is what the work depends on. When it changes, the task is restarted.
	Key any
	// Work is retried until it returns nil or its context ends. Long-running work, such as a
	// server, calls working once it is up, which clears the last failure.
	Work  func(ctx context.Context, working func()) error
	Retry Backoff
}

// Go starts a task unless it is already running. It returns true once the work has finished or has
// called working, and otherwise the last failure, if any. A change of either triggers another pass.
// The task is stopped when a pass returns nil without calling Go for it.
func (p *Pass) Go(task Task) (bool, error) {
	t := p.tasks
	t.used[task.Name] = true

	current := t.running[task.Name]
	if current != nil && !reflect.DeepEqual(current.key, task.Key) {
		t.stop(task.Name)
		current = nil
	}
	if current == nil {
		ctx, cancel := context.WithCancel(t.ctx)
		current = &runningTask{key: task.Key, cancel: cancel, ended: make(chan struct{}), wake: t.wake}
		t.running[task.Name] = current
		go current.run(ctx, task, t.log)
	}

	current.mu.Lock()
	defer current.mu.Unlock()
	return current.ok, current.err
}

// tasks are the running tasks of one controller.
type tasks struct {
	ctx     context.Context
	wake    func()
	log     *zap.Logger
	running map[string]*runningTask
	used    map[string]bool
}

func newTasks(ctx context.Context, wake func(), log *zap.Logger) *tasks {
	return &tasks{ctx: ctx, wake: wake, log: log, running: map[string]*runningTask{}, used: map[string]bool{}}
}

func (t *tasks) beginPass() { clear(t.used) }

// panicked returns the error of a task whose last attempt ended in a panic, or nil.
func (t *tasks) panicked() error {
	for _, name := range slices.Sorted(maps.Keys(t.running)) {
		task := t.running[name]
		task.mu.Lock()
		err := task.err
		task.mu.Unlock()
		if isPanic(err) {
			return fmt.Errorf("run task %q: %w", name, err)
		}
	}
	return nil
}

func (t *tasks) stop(name string) {
	t.running[name].cancel()
	<-t.running[name].ended
	delete(t.running, name)
}

func (t *tasks) stopUnused() {
	for name := range t.running {
		if !t.used[name] {
			t.stop(name)
		}
	}
}

func (t *tasks) stopAll() {
	clear(t.used)
	t.stopUnused()
}

type runningTask struct {
	key    any
	cancel context.CancelFunc
	ended  chan struct{}
	wake   func()

	mu    sync.Mutex
	ok    bool
	err   error
	retry Backoff
}

func (r *runningTask) run(ctx context.Context, task Task, log *zap.Logger) {
	defer close(r.ended)
	panics := panicCatcher{log: log}
	r.retry = task.Retry
	for {
		err := panics.catch(func() error { return task.Work(ctx, func() { r.report(nil) }) })
		if ctx.Err() != nil {
			return
		}
		delay := r.report(err)
		if err == nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}

// report records the outcome of an attempt, and returns the delay before the retry.
func (r *runningTask) report(err error) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil || !r.ok {
		defer r.wake()
	}
	r.ok, r.err = err == nil, err
	if err == nil {
		r.retry.Reset()
		return 0
	}
	return r.retry.Next()
}

// Until converts the results of Go for a pass that needs the task's result: nil if it is done,
// Waiting if it is not, or its failure. what names the result.
func Until(done bool, err error, what string) error {
	switch {
	case err != nil:
		return fmt.Errorf("get %s: %w", what, err)
	case !done:
		return Waiting("%s", what)
	default:
		return nil
	}
}
