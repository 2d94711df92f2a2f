package helm

import (
	"helm.sh/helm/v4/pkg/release/common"

	"github.com/tholepin/thole/internal/render"
)

// observed is all that a decision knows about a release.
type observed struct {
	// last is the status of the newest revision, or empty if there is no release.
	last common.Status
	// interrupted is set if that revision is pending, and a sync that has ended began it.
	interrupted bool
	// sameSpec is set if that revision was made for the spec as it is now.
	sameSpec bool
	// deployed is the revision that is in effect, or 0, and version is that of its chart.
	deployed int
	version  string
	// manager names whoever else manages the release, if anyone does.
	manager string
}

// earlierOwner is the manager of a release that lacks this HelmChart's label.
const earlierOwner = "whoever installed it before this HelmChart"

func managedBy(manager string) string { return manager + " manages it" }

type step int

const (
	// report changes nothing.
	report step = iota
	install
	upgrade
	// abandon marks an interrupted revision as failed, without which Helm refuses all work.
	abandon
	uninstall
)

// settledState returns the state in which the work for the present spec has ended, or "".
func settledState(chart render.HelmChart) render.ReleaseState {
	if state := chart.Status.State; chart.Status.ObservedGeneration == chart.Generation && state != render.ReleaseFailed && state != render.ReleasePending {
		return state
	}
	return ""
}

// decide returns the next step and, if that is report, the state and its reason.
func decide(chart render.HelmChart, o observed) (step, render.ReleaseState, string) {
	deleting, settled := chart.DeletionTimestamp != nil, settledState(chart)
	absent := o.last == "" || o.last == common.StatusUninstalled

	switch {
	case deleting && (absent || o.manager != ""):
		return report, render.ReleaseRemoved, ""
	case absent && settled == render.ReleaseTakenOver && chart.Status.Reason != managedBy(earlierOwner):
		return report, settled, "it was uninstalled after it was taken over"
	case absent:
		return install, "", ""
	case o.manager != "":
		return report, render.ReleaseTakenOver, managedBy(o.manager)
	case o.interrupted:
		return abandon, "", ""
	case deleting && !o.last.IsPending():
		return uninstall, "", ""
	case settled == render.ReleaseDeployed || settled == render.ReleaseRolledBack:
		// What was done by hand since then lasts until the spec changes.
		return report, settled, chart.Status.Reason
	case o.last.IsPending() || o.last == common.StatusUninstalling:
		return report, render.ReleasePending, "another Helm client has left the release " + o.last.String() + "; if it has ended, run 'helm rollback'"
	case o.last == common.StatusDeployed && o.sameSpec:
		// The sync that deployed it ended before it could say so.
		return report, render.ReleaseDeployed, ""
	case o.last == common.StatusFailed && o.deployed == 0:
		// An upgrade would skip the hooks of the install.
		return install, "", ""
	default:
		// An earlier upgrade that an edit has interrupted is not rolled back, which could delete a volume that both specs have.
		return upgrade, "", ""
	}
}
