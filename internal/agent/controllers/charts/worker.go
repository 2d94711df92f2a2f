package charts

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/helm"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// finalizer keeps a HelmChart until its release is uninstalled.
const finalizer = "thole.dev/uninstall"

// errUnsettled has a sync repeated. Its cause is in the HelmChart's status.
var errUnsettled = errors.New("the release is not settled")

func chartClient(access resources.Access) (dynamic.ResourceInterface, error) {
	client, err := kube.DynamicClient(kube.Config(access))
	if err != nil {
		return nil, err
	}
	return client.Resource(render.HelmCharts), nil
}

// worker syncs releases on the leader.
type worker struct {
	cluster resources.Access
	source  helm.Source
	sync    Sync
}

// keep has a task sync one release for as long as the term lasts. An edit restarts the task, so the
// mend for a bad upgrade does not wait for that upgrade's timeout.
func (w worker) keep(term context.Context, p *reconcile.Pass, chart render.HelmChart, timing Timing) error {
	_, err := p.Go(reconcile.Task{
		Name: "HelmChart " + chart.Name, Key: []any{term.Done(), w.cluster, w.source, chart.UID, chart.Generation}, Retry: timing.Retry,
		Work: func(ctx context.Context, working func()) error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(term, cancel)()
			for {
				if removed, err := w.syncOnce(ctx, chart.Name); removed || err != nil {
					return err
				}
				working()
				if err := reconcile.Pause(ctx, timing.Recheck); err != nil {
					return err
				}
			}
		},
	})
	if err == nil || errors.Is(err, errUnsettled) {
		return nil
	}
	return fmt.Errorf("HelmChart %s: %w", chart.Name, err)
}

func (w worker) syncOnce(ctx context.Context, name string) (removed bool, err error) {
	client, err := chartClient(w.cluster)
	if err != nil {
		return false, err
	}
	object, err := client.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return false, err
	}
	chart, options := readChart(object), metav1.UpdateOptions{FieldManager: kube.FieldManager}
	if !slices.Contains(chart.Finalizers, finalizer) {
		if chart.DeletionTimestamp != nil {
			return true, nil
		}
		object.SetFinalizers(append(chart.Finalizers, finalizer))
		if _, err := client.Update(ctx, object, options); err != nil {
			return false, fmt.Errorf("add its finalizer: %w", err)
		}
	}

	// The limit is for a template that never ends. It allows for an upgrade and its rollback, with several hooks.
	limited, cancel := context.WithTimeout(ctx, 5*time.Minute+8*max(chart.Spec.Patience(), 0))
	defer cancel()
	status := w.sync(limited, helm.Request{Chart: chart, Cluster: w.cluster, Source: w.source})
	if ctx.Err() != nil {
		return false, ctx.Err()
	}

	if status.State == render.ReleaseRemoved {
		if object, err = client.Get(ctx, name, metav1.GetOptions{}); err == nil {
			object.SetFinalizers(slices.DeleteFunc(object.GetFinalizers(), func(other string) bool { return other == finalizer }))
			_, err = client.Update(ctx, object, options)
		}
		return true, err
	}
	if status != chart.Status {
		patch, _ := json.Marshal([]struct {
			Op    string                 `json:"op"`
			Path  string                 `json:"path"`
			Value render.HelmChartStatus `json:"value"`
		}{{"add", "/status", status}}) // A status always encodes.
		if _, err := client.Patch(ctx, name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager}, "status"); err != nil {
			return false, fmt.Errorf("write its status: %w", err)
		}
	}
	if status.State == render.ReleaseFailed || status.State == render.ReleasePending {
		return false, errUnsettled
	}
	return false, nil
}
