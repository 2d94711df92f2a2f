// Package charts serves the cluster's HelmCharts: it has each one made a Helm release, and shows
// their states to talosctl.
//
// It runs on the control planes whose manifests have, or once had, a HelmChart. One of them, which
// a Lease elects, does the work, and writes the result into the HelmChart's status. Each release is
// worked on apart from the others, because one chart's pods may need another's pod network.
package charts

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/leaderelection"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/bundle"
	"github.com/tholepin/thole/internal/helm"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const leaseName = "thole-helm-charts"

// Timing has the controller's delays, which tests shorten.
type Timing struct {
	// Recheck is how often a release is looked at when its HelmChart has not changed.
	Recheck                   time.Duration
	LeaseDuration, LeaseRetry time.Duration
	Retry                     reconcile.Backoff
}

// DefaultTiming is the timing of a real node.
var DefaultTiming = Timing{
	Recheck: 10 * time.Minute, LeaseDuration: 15 * time.Second, LeaseRetry: 2 * time.Second,
	Retry: reconcile.Backoff{First: 2 * time.Second, Longest: 2 * time.Minute},
}

// Sync brings one release in line with its HelmChart.
type Sync func(context.Context, helm.Request) render.HelmChartStatus

// definition is the status of the CRD, which is kept when the last HelmChart leaves the manifests.
var definition = resources.ManifestObjects.ID("customresourcedefinition.apiextensions.k8s.io/" + render.HelmCharts.GroupResource().String())

// Controller returns the controller. Charts in the node's bundle are taken from there.
func Controller(bundlePath string, sync Sync, timing Timing) reconcile.Controller {
	charts := kube.NewCache(readChart)
	changes := charts.Subscribe(func(chart render.HelmChart) any { return chart })
	// term ends when this node stops leading.
	var term atomic.Pointer[context.Context]
	return reconcile.Controller{
		Name:    "helm-charts",
		Inputs:  resources.NodeAnd(resources.KubeAccess, resources.APIServerStatus, definition),
		Outputs: []resources.Ref{resources.HelmCharts, resources.HelmErrors, resources.Diagnostics},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			changes.Take(p.Wake)
			node, defined := resources.ControlPlane(p), definition.Get(p)
			if node == nil || defined == nil {
				charts.Clear()
				return nil
			}
			publish(p, charts.All())
			access := resources.ReadyKubeAccess(p)
			if access == nil {
				return nil
			}

			watching, err := p.Go(reconcile.Task{Name: "watch", Key: *access, Work: func(ctx context.Context, working func()) error {
				client, err := chartClient(*access)
				if err != nil {
					return err
				}
				return kube.Watch(ctx, client, metav1.ListOptions{}, charts, working)
			}})
			p.Unfinished(reconcile.Until(watching, err, "the list of HelmCharts"))
			if len(charts.All()) == 0 {
				return nil
			}

			election, wake := kube.Election{Lease: leaseName, Node: node.Name(), Duration: timing.LeaseDuration, Retry: timing.LeaseRetry}, p.Wake
			_, err = p.Go(reconcile.Task{Name: "election", Key: []any{*access, election}, Work: func(ctx context.Context, _ func()) error {
				return election.Run(ctx, *access, leaderelection.LeaderCallbacks{
					OnStartedLeading: func(leading context.Context) { term.Store(&leading); wake() },
					OnStoppedLeading: wake,
				})
			}})
			p.Unfinished(err)
			if leading := term.Load(); leading != nil && (*leading).Err() == nil {
				work := worker{cluster: *access, source: helm.Source{Bundle: bundlePath, Access: bundle.AccessOf(node.Model, false)}, sync: sync}
				for _, chart := range charts.All() {
					p.Unfinished(work.keep(*leading, p, chart, timing))
				}
			}
			return nil
		},
	}
}

// readChart returns an object that cannot be decoded as one that is refused by Check, so that it is shown as failed.
func readChart(object *unstructured.Unstructured) (chart render.HelmChart) {
	object = object.DeepCopy()
	object.SetManagedFields(nil)
	if timeout, given, _ := unstructured.NestedString(object.Object, "spec", "timeout"); given {
		if _, err := time.ParseDuration(timeout); err != nil {
			_ = unstructured.SetNestedField(object.Object, "0s", "spec", "timeout")
		}
	}
	_ = render.Decode(object.Object, &chart) // The CRD has checked all other types, and a newer Thole's fields may stay unread.
	return chart
}

// publish shows the charts as statuses, a wait and a Diagnostic.
func publish(p *reconcile.Pass, charts []render.HelmChart) {
	var failures []string
	for _, chart := range charts {
		status := chart.Status
		if status.ObservedGeneration != chart.Generation {
			status.State, status.Reason, status.Error = render.ReleasePending, "Helm is at work", ""
		}
		resources.HelmCharts.ID(chart.Name).Put(p, resources.ChartStatus{
			Chart: chart.Spec.Name(), Release: chart.Spec.Namespace + "/" + chart.Release(),
			Version: status.Version, Revision: status.Revision, State: status.State, Reason: status.Reason,
		})
		switch text := fmt.Sprintf("HelmChart %s: %s", chart.Name, status.Reason); status.State {
		case render.ReleasePending:
			p.Unfinished(reconcile.Waiting("%s", text))
		case render.ReleaseFailed, render.ReleaseRolledBack:
			resources.HelmErrors.ID(chart.Name).Put(p, resources.ChartError{Error: status.Error})
			p.Unfinished(errors.New(text))
			failures = append(failures, text)
		}
	}
	if len(failures) > 0 {
		resources.Diagnostics.ID("helm-charts").Put(p, runtime.DiagnosticSpec{
			Message: failures[0], Details: append(failures[1:], "'talosctl get helmerrors' has Helm's own errors."),
		})
	}
}
