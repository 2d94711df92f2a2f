package manifests

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/resources"
)

const (
	// slowStep is how long an object may delay the next, as it would behind a dead webhook.
	slowStep    = 250 * time.Millisecond
	maxInFlight = 16
)

// step is the work on one object.
type step struct {
	entry
	// wanted is nil if the object is only in the inventory.
	wanted config.Object
	// unordered steps that follow each other run at the same time.
	unordered bool
}

// unorderedKinds only hold data or grant rights, so one of them has the same effect whether it is
// written before or after another. Any other kind may need an earlier object, or change how a later
// one is admitted, as a LimitRange or a webhook does.
var unorderedKinds = []schema.GroupKind{
	{Kind: "ConfigMap"}, {Kind: "Secret"}, {Kind: "ServiceAccount"},
	{Group: rbacv1.GroupName, Kind: "Role"}, {Group: rbacv1.GroupName, Kind: "RoleBinding"},
	{Group: rbacv1.GroupName, Kind: "ClusterRole"}, {Group: rbacv1.GroupName, Kind: "ClusterRoleBinding"},
}

func newStep(subject entry, wanted config.Object) step {
	// Kubernetes deletes a token whose ServiceAccount does not exist yet.
	isToken := wanted["type"] == string(corev1.SecretTypeServiceAccountToken)
	return step{entry: subject, wanted: wanted, unordered: slices.Contains(unorderedKinds, subject.groupKind()) && !isToken}
}

// orderedSteps starts with the built-in objects, which the cluster's start waits for and
// which need no others. Namespaces and CRDs come next. Pruning is last, in reverse.
func orderedSteps(set resources.ManifestSet, entries []entry) []step {
	var builtin, namespaces, crds, others, unwanted []step
	listed := map[ref]bool{}
	for _, wanted := range set.Objects {
		next := newStep(entryOf(wanted), wanted.Object)
		listed[next.ref] = true
		switch {
		case wanted.Builtin:
			next.unordered = true
			builtin = append(builtin, next)
		case next.groupKind() == namespaceKind:
			namespaces = append(namespaces, next)
		case next.groupKind() == crdKind:
			crds = append(crds, next)
		default:
			others = append(others, next)
		}
	}
	for _, old := range slices.Backward(entries) {
		if !listed[old.ref] {
			unwanted = append(unwanted, newStep(old, nil))
		}
	}
	return slices.Concat(builtin, namespaces, crds, others, unwanted)
}

// runSteps runs the steps that are not done yet, and returns the outcomes of all.
func (s *syncer) runSteps(steps []step, run func(step) outcome) map[ref]outcome {
	var group errgroup.Group
	group.SetLimit(maxInFlight)
	results := make([]outcome, len(steps))
	var (
		begun    []chan struct{}
		previous step
	)
	for i, next := range steps {
		if result, ok := s.done[next.ref]; ok {
			results[i] = result
			continue
		}
		if !next.unordered || !previous.unordered {
			awaitEach(begun)
			begun = nil
		}
		ended := make(chan struct{})
		begun, previous = append(begun, ended), next
		group.Go(func() error {
			defer close(ended)
			results[i] = run(next)
			return nil
		})
	}
	_ = group.Wait() // Failures are outcomes.

	outcomes := map[ref]outcome{}
	for _, result := range results {
		outcomes[result.subject.ref] = result
	}
	return outcomes
}

func awaitEach(steps []chan struct{}) {
	for _, ended := range steps {
		select {
		case <-ended:
		case <-time.After(slowStep):
		}
	}
}

// syncObject reads an object, decides, and acts. Only the leader's action takes effect.
func (s *syncer) syncObject(ctx context.Context, next step, known observed, index entryIndex, leader leadership) outcome {
	version, decide := next.Version, decideWanted
	if next.wanted == nil {
		// The version that the object was written in may no longer be served.
		version, decide = "", decideUnwanted
	}

	var result outcome
	at, err := s.cluster.locate(ctx, next.ref, version)
	switch {
	case next.wanted == nil && errors.Is(err, errNotServed):
		// The object was deleted with its CRD.
		_, result = decide(next.entry, known)
		err = nil
	case err == nil:
		known.entries = index.lookup(next.ref, at.namespace != "")
		err = retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
			if known.live, known.managedBy, err = s.cluster.inspect(ctx, at); err != nil {
				return err
			}
			var what action
			what, result = decide(next.entry, known)
			if what != skip && !leader.leading {
				result = outcome{state: resources.ObjectDeferred, reason: leader.waitReason(), needsLease: true}
			}
			return at.perform(ctx, what, next.wanted, known.live, !leader.leading)
		})
	}
	if err != nil {
		result = outcome{state: resources.ObjectFailed, reason: explain(err), err: err}
		if next.wanted == nil {
			result.reason = "prune it: " + result.reason
		}
	}
	result.subject, result.namespace = next.entry, at.namespace
	result.adopted = known.live != nil && isAdopted(known.live)
	return result
}
