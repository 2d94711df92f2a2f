// Package reconciletest runs real controllers against a private in-memory state, for tests.
package reconciletest

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// Env is a state that a test reads and writes.
type Env struct {
	resources.View
	State state.State
	// Logs has what the controllers have logged.
	Logs *observer.ObservedLogs

	t   *testing.T
	log *zap.Logger
}

// New returns an empty state.
func New(t *testing.T) *Env {
	t.Helper()
	st, err := resources.NewState(t.Context(), nil)
	require.NoError(t, err)
	core, logs := observer.New(zap.InfoLevel)
	return &Env{View: resources.View{Source: st}, State: st, Logs: logs, t: t, log: zap.New(core)}
}

// Start runs controllers until the test ends, or until stop is called.
func (e *Env) Start(controllers ...reconcile.Controller) (stop func()) {
	e.t.Helper()
	runtime, err := reconcile.NewRuntime(e.State, e.log, controllers...)
	require.NoError(e.t, err)

	ctx, cancel := context.WithCancel(e.t.Context())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		assert.NoError(e.t, runtime.Run(ctx))
	}()
	stop = func() {
		cancel()
		<-ended
	}
	e.t.Cleanup(stop)
	return stop
}

// SetNode puts a config and its host in the state.
func (e *Env) SetNode(node render.Node) {
	resources.HostFacts.Put(e, node.Host)
	resources.Model.Put(e, *node.Model)
}

// Put implements resources.Writer.
func (e *Env) Put(res resource.Resource) {
	current, exists := e.Lookup(res.Metadata())
	if !exists {
		require.NoError(e.t, e.State.Create(e.t.Context(), res))
		return
	}
	*res.Metadata() = *current.Metadata()
	require.NoError(e.t, e.State.Update(e.t.Context(), res))
}

// Remove implements resources.Writer.
func (e *Env) Remove(ptr resource.Pointer) {
	require.NoError(e.t, e.State.Destroy(e.t.Context(), ptr))
}

// Wait returns a controller's Wait, or the zero one if it is done.
func (e *Env) Wait(controller string) resources.Wait {
	for _, wait := range resources.Waits.List(e) {
		if _, name, _ := strings.Cut(wait.ID, "-"); name == controller {
			return *wait.Spec
		}
	}
	return resources.Wait{}
}

// Eventually waits until the assertions pass.
func (e *Env) Eventually(check func(*assert.CollectT)) {
	e.t.Helper()
	require.EventuallyWithT(e.t, check, 30*time.Second, 2*time.Millisecond)
}
