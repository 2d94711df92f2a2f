package manifests

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/resources"
)

// publishStatus shows a report as statuses, waits and a Diagnostic.
func publishStatus(p *reconcile.Pass, set resources.ManifestSet, last report, failures *diagnostics) {
	var (
		problems  []problem
		awaited   []string
		unapplied = map[string]bool{}
	)
	for _, next := range statuses(set, last.outcomes) {
		resources.ManifestObjects.ID(next.id).Put(p, next.ObjectStatus)
		switch next.State {
		case resources.ObjectFailed:
			resources.ManifestErrors.ID(next.id).Put(p, resources.ObjectError{Error: next.err.Error()})
			problems = append(problems, problem{id: next.id, text: fmt.Sprintf("%s of manifest %s: %s", next.id, next.Manifest, next.Reason)})
		case resources.ObjectDeferred, resources.ObjectPending:
			awaited = append(awaited, fmt.Sprintf("%s of manifest %s: %s", next.id, next.Manifest, next.Reason))
		default:
			continue
		}
		unapplied[next.Manifest] = true
	}
	resources.ManifestStatus.Put(p, k8s.ManifestStatusSpec{
		ManifestsApplied: slices.DeleteFunc(slices.Clone(set.Manifests), func(id string) bool { return unapplied[id] }),
	})

	if last.err != nil {
		problems = slices.Insert(problems, 0, problem{id: "inventory", text: last.err.Error()})
	}
	if len(problems) > 0 {
		p.Unfinished(errors.New(andMore(problems[0].text, len(problems))))
	}
	if len(awaited) > 0 {
		p.Unfinished(reconcile.Waiting("%s", andMore(awaited[0], len(awaited))))
	}
	failures.publish(p, "manifest-objects", problems)
}

type status struct {
	resources.ObjectStatus
	id  string
	err error
}

// statuses joins the set with the outcomes, which may be those of an earlier set.
func statuses(set resources.ManifestSet, outcomes map[ref]outcome) []status {
	var all []status
	add := func(result outcome, subject entry, ignoredIn []string) {
		all = append(all, status{id: subject.String(), err: result.err, ObjectStatus: resources.ObjectStatus{
			Manifest: subject.Manifest, State: result.state, Reason: result.reason, Namespace: result.namespace, IgnoredIn: ignoredIn,
		}})
	}

	rest := maps.Clone(outcomes)
	for _, wanted := range set.Objects {
		subject := entryOf(wanted)
		result := rest[subject.ref]
		delete(rest, subject.ref)
		current := result.subject.Digest == subject.Digest && !result.untrack && result.state != resources.ObjectKept
		if !current && result.state != resources.ObjectTakenOver && result.state != resources.ObjectFinished {
			result = outcome{state: resources.ObjectPending, reason: "it has not been looked at yet", namespace: result.namespace}
		}
		add(result, subject, wanted.IgnoredIn)
	}
	wanted := len(all)
	for _, result := range rest {
		if !result.untrack {
			add(result, result.subject, nil)
		}
	}
	slices.SortFunc(all[wanted:], func(a, b status) int { return strings.Compare(a.id, b.id) })
	return all
}
