package helm

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"helm.sh/helm/v4/pkg/action"
	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	helmkube "helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/release/common"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
)

const (
	// keptRevisions is the default of Helm's command line.
	keptRevisions = 10
	// maxErrorSize keeps a status small. Helm's error can hold a whole manifest.
	maxErrorSize = 4096
)

// Sync installs, upgrades or uninstalls a release, as its HelmChart asks, and returns the new status.
func Sync(ctx context.Context, request Request) render.HelmChartStatus {
	chart := request.Chart
	if err := chart.Check(); err != nil && chart.DeletionTimestamp == nil {
		return failure(chart, err.Error(), err)
	}
	r, err := openRelease(request)
	if err == nil {
		err = r.observe()
	}
	if err != nil {
		return unknown(chart, "the release cannot be read", err)
	}
	status := r.sync(ctx)
	if r.observe() == nil {
		status.Revision, status.Version = r.deployed, r.version
	}
	status.ObservedGeneration = chart.Generation
	return status
}

// unknown is the status when a sync has learnt nothing. A settled release stays so: were it
// Failed, the next sync would repeat an upgrade that was rolled back, or undo one made by hand.
func unknown(chart render.HelmChart, reason string, cause error) render.HelmChartStatus {
	if settledState(chart) != "" && chart.DeletionTimestamp == nil {
		return chart.Status
	}
	return failure(chart, reason, cause)
}

func failure(chart render.HelmChart, reason string, cause error) render.HelmChartStatus {
	text := cause.Error()
	return render.HelmChartStatus{
		ObservedGeneration: chart.Generation, State: render.ReleaseFailed, Revision: chart.Status.Revision, Version: chart.Status.Version,
		Reason: reason, Error: strings.ToValidUTF8(text[:min(len(text), maxErrorSize)], ""),
	}
}

func (r *release) sync(ctx context.Context) render.HelmChartStatus {
	next, state, reason := decide(r.Chart, r.observed)
	switch next {
	case report:
		status := render.HelmChartStatus{State: state, Reason: reason}
		if state == render.ReleaseRolledBack {
			status.Error = r.Chart.Status.Error
		}
		return status
	case abandon:
		r.newest.SetStatus(common.StatusFailed, "Interrupted")
		if err := r.helm.Releases.Update(r.newest); err != nil {
			return failure(r.Chart, "an interrupted revision cannot be ended", err)
		}
		r.last, r.interrupted = common.StatusFailed, false
		return r.sync(ctx)
	case uninstall:
		remove := action.NewUninstall(r.helm)
		remove.WaitStrategy, remove.Timeout, remove.IgnoreNotFound = helmkube.HookOnlyStrategy, r.Chart.Spec.Patience(), true
		err := r.forgetUnservedKinds()
		if err == nil {
			_, err = remove.Run(r.Chart.Release())
		}
		if err != nil {
			return failure(r.Chart, "the uninstall failed; if a hook cannot succeed, run 'helm uninstall --no-hooks'", err)
		}
		return render.HelmChartStatus{State: render.ReleaseRemoved}
	}

	contents, err := r.Source.load(ctx, r.Chart.Spec)
	if err != nil {
		// No error of a fetch has a password or a value.
		return failure(r.Chart, err.Error(), err)
	}
	if next == install {
		if err := r.install(ctx, contents); err != nil {
			return failure(r.Chart, "the install failed", err)
		}
		return render.HelmChartStatus{State: render.ReleaseDeployed}
	}
	return r.upgrade(ctx, contents)
}

// install waits for hooks only, as "helm install" does. Pods may have to wait for nodes, or for
// the pod network of another chart.
func (r *release) install(ctx context.Context, contents *chartv2.Chart) error {
	spec := r.Chart.Spec
	// Helm would apply a namespace that exists, which would count as taking it over from its manifest.
	client, err := kube.Client(r.Cluster)
	if err != nil {
		return err
	}
	_, err = client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: spec.Namespace}}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create the namespace %s: %w", spec.Namespace, err)
	}

	run := action.NewInstall(r.helm)
	run.ReleaseName, run.Namespace, run.Labels = r.Chart.Release(), spec.Namespace, r.labels()
	run.WaitStrategy, run.Timeout = helmkube.HookOnlyStrategy, spec.Patience()
	// Replace reuses the name of a release whose install failed, or that was uninstalled with --keep-history.
	run.Replace, r.helm.Releases.MaxHistory = r.newest != nil, keptRevisions
	_, err = run.RunWithContext(ctx, contents, spec.Values)
	return err
}

func (r *release) upgrade(ctx context.Context, contents *chartv2.Chart) render.HelmChartStatus {
	spec, before := r.Chart.Spec, r.newest.Version
	run := action.NewUpgrade(r.helm)
	run.Namespace, run.Labels, run.MaxHistory = spec.Namespace, r.labels(), keptRevisions
	run.ResetValues, run.ForceConflicts, run.ServerSideApply = true, true, "true"
	run.WaitStrategy, run.Timeout = helmkube.HookOnlyStrategy, spec.Patience()
	if spec.Wait == nil || *spec.Wait {
		run.WaitStrategy = helmkube.StatusWatcherStrategy
	}
	_, cause := run.RunWithContext(ctx, r.Chart.Release(), contents, spec.Values)
	switch {
	case cause == nil:
		return render.HelmChartStatus{State: render.ReleaseDeployed}
	case r.deployed == 0:
		return failure(r.Chart, "the upgrade failed, and no revision is left to roll back to", cause)
	}

	err := r.observe()
	if err == nil && r.newest.Version == before {
		return failure(r.Chart, "the upgrade was refused, and changed nothing", cause)
	}
	if err == nil {
		err = r.rollBack()
	}
	if err != nil {
		return failure(r.Chart, "the upgrade failed, and so did its rollback", fmt.Errorf("roll back: %w; upgrade: %w", err, cause))
	}
	status := failure(r.Chart, "the upgrade failed; change the HelmChart to try again", cause)
	status.State = render.ReleaseRolledBack
	return status
}

// rollBack returns to the deployed revision. It does not wait for pods, which may have been
// unready before the upgrade too.
func (r *release) rollBack() error {
	run := action.NewRollback(r.helm)
	run.Version, run.Description, run.MaxHistory = r.deployed, ownRollback, keptRevisions
	run.ForceConflicts, run.ServerSideApply = true, "true"
	run.WaitStrategy, run.Timeout = helmkube.HookOnlyStrategy, r.Chart.Spec.Patience()
	return run.Run(r.Chart.Release())
}

// labels returns those of the next revision.
func (r *release) labels() map[string]string {
	next := 1
	if r.newest != nil {
		next += r.newest.Version
	}
	return map[string]string{ownerLabel: r.Chart.Name, specLabel: specOf(r.Chart), revisionLabel: strconv.Itoa(next)}
}
