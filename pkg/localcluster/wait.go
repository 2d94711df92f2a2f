//go:build linux

package localcluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/tholepin/thole/internal/cluster/addon"
	"github.com/tholepin/thole/pkg/localcluster/internal/bringup"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
)

const (
	pollInterval = 100 * time.Millisecond
	// explainInterval is how often the nodes are asked why a step is not done.
	explainInterval = time.Second
)

func withTimeout(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	limit = cmp.Or(limit, DefaultTimeout)
	return context.WithTimeoutCause(ctx, limit, timeoutError(limit))
}

type timeoutError time.Duration

func (t timeoutError) Error() string { return "timed out after " + time.Duration(t).String() }
func (timeoutError) Unwrap() error   { return context.DeadlineExceeded }

// waiter takes running nodes through the steps that end in a ready cluster.
type waiter struct {
	*progress
	store       inventory.Store
	cluster     *inventory.Cluster
	talosconfig []byte
}

func (w *waiter) api(node inventory.Node) bringup.Node {
	return bringup.Node{Endpoint: netip.AddrPortFrom(node.Address, constants.ApidPort), Talosconfig: w.talosconfig}
}

func (w *waiter) talosAPI(ctx context.Context) error {
	return w.await(ctx, "wait for the Talos API", w.onEachNode(func(ctx context.Context, node inventory.Node) error {
		return w.api(node).Listening(ctx)
	}))
}

// apply leaves a node for which configOf returns nil in maintenance mode.
func (w *waiter) apply(ctx context.Context, configOf func(inventory.Node) []byte) error {
	var reported []string
	return w.await(ctx, "apply configs", w.onEachNode(func(ctx context.Context, node inventory.Node) error {
		config := configOf(node)
		if config == nil {
			return nil
		}
		warnings, err := w.api(node).Apply(ctx, config)
		for _, warning := range warnings {
			if !slices.Contains(reported, warning) {
				reported = append(reported, warning)
				w.emit(StepWarning, warning)
			}
		}
		return err
	}))
}

func (w *waiter) kubeconfig(ctx context.Context, from inventory.Node) (kubeconfig []byte, err error) {
	err = w.await(ctx, "fetch the kubeconfig", func(ctx context.Context) (err error) {
		kubeconfig, err = w.api(from).Kubeconfig(ctx)
		return err
	})
	return kubeconfig, err
}

func (w *waiter) kubernetes(ctx context.Context, kubeconfig []byte, addons ...addon.Choice) error {
	k, err := bringup.Connect(w.cluster, kubeconfig)
	if err != nil {
		return err
	}
	if err := w.await(ctx, "wait for the Kubernetes API", k.API); err != nil {
		return err
	}
	if err := w.await(ctx, "wait for Nodes", k.Nodes); err != nil {
		return err
	}
	expect := w.cluster.Expect
	if expect.PodNetwork && (expect.KubeProxy || expect.CoreDNS) {
		err = w.await(ctx, "wait for system pods", k.SystemPods)
	}
	if err != nil || !expect.PodNetwork || len(addons) == 0 {
		return err
	}
	return w.await(ctx, "wait for add-ons", func(ctx context.Context) error { return k.Addons(ctx, addons) })
}

// newNode is kubernetes for a record that has only a node that is joining.
func (w *waiter) newNode(ctx context.Context, kubeconfig []byte, node inventory.Node) error {
	k, err := bringup.Connect(w.cluster, kubeconfig)
	if err != nil {
		return err
	}
	if err := w.await(ctx, "wait for the Node", k.Nodes); err != nil || !w.cluster.Expect.PodNetwork {
		return err
	}
	return w.await(ctx, "wait for system pods", func(ctx context.Context) error { return k.KubeProxy(ctx, node) })
}

// onEachNode returns an attempt that calls f for each node until it has worked once.
func (w *waiter) onEachNode(f func(context.Context, inventory.Node) error) func(context.Context) error {
	left := w.cluster.Nodes
	return func(ctx context.Context) error {
		for ; len(left) > 0; left = left[1:] {
			if err := f(ctx, left[0]); err != nil {
				return fmt.Errorf("%s: %w", left[0].Name, err)
			}
		}
		return nil
	}
}

// await runs poll as a step.
func (w *waiter) await(ctx context.Context, step string, attempt func(context.Context) error) error {
	return w.step(step, func() error { return w.poll(ctx, attempt) })
}

// poll repeats an attempt for as long as it returns NotYet, and reports what it is waiting for.
func (w *waiter) poll(ctx context.Context, attempt func(context.Context) error) error {
	var reason, cause, shown string
	explained := time.Now()
	for {
		err := attempt(ctx)
		_, again := errors.AsType[bringup.NotYet](err)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return w.timeoutOrInterrupt(ctx, cmp.Or(reason, err.Error()))
		case !again:
			return err
		}
		if err := w.checkAlive(); err != nil {
			return err
		}

		reason = err.Error()
		if time.Since(explained) >= explainInterval {
			cause, explained = rootCause(w.collectReports(ctx, explainInterval/2)), time.Now()
		}
		if detail := cmp.Or(cause, reason); detail != shown {
			shown = detail
			w.emit(StepWaiting, detail)
		}
		select {
		case <-ctx.Done():
			return w.timeoutOrInterrupt(ctx, reason)
		case <-time.After(pollInterval):
		}
	}
}

// timeoutOrInterrupt returns the error for a context that has ended. For a timeout it adds
// the root cause and the relevant logs.
func (w *waiter) timeoutOrInterrupt(ctx context.Context, reason string) error {
	if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return context.Cause(ctx)
	}
	reports := w.collectReports(context.WithoutCancel(ctx), 3*time.Second)
	return fmt.Errorf("%w: %s%s", context.Cause(ctx), reason, explain(reports, w.logExcerpt))
}
