package kube

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"

	"github.com/tholepin/thole/internal/resources"
)

// leaseRequestTimeout can delay the agent's stop twice: for a write in progress, and for the release.
const leaseRequestTimeout = 5 * time.Second

// Election chooses one control plane for a duty, through a Lease in kube-system.
type Election struct {
	Lease string
	// Node is the holder's identity, so that an agent that was killed resumes without waiting.
	Node string
	// Duration is how long the Lease outlasts a leader that has died.
	Duration time.Duration
	// Retry is how often the leader renews the Lease, and the others try to take it.
	Retry time.Duration
}

// Run competes for the Lease until the context ends, and then releases it.
func (e Election) Run(ctx context.Context, access resources.Access, callbacks leaderelection.LeaderCallbacks) error {
	settings := Config(access)
	settings.Timeout = leaseRequestTimeout
	client, err := ClientFor(settings)
	if err != nil {
		return err
	}
	lock := leaseLock{&resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: e.Lease},
		Client:     client.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: e.Node},
	}}
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: e.Duration, RenewDeadline: e.Duration * 2 / 3, RetryPeriod: e.Retry, Callbacks: callbacks,
	})
	if err != nil {
		return fmt.Errorf("set up the election for Lease kube-system/%s: %w", e.Lease, err)
	}
	for ctx.Err() == nil {
		elector.Run(ctx)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseRequestTimeout)
	defer cancel()
	_ = lock.release(ctx) // A Lease that cannot be released expires.
	return nil
}

// leaseLock is a Lease whose writes are not cancelled. The API server may carry out a cancelled
// write after the release has found nothing to do, which leaves the Lease with a node that has stopped.
type leaseLock struct{ *resourcelock.LeaseLock }

func (l leaseLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	ctx, cancel := deadlineOnly(ctx)
	defer cancel()
	return l.LeaseLock.Create(ctx, record)
}

func (l leaseLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	ctx, cancel := deadlineOnly(ctx)
	defer cancel()
	return l.LeaseLock.Update(ctx, record)
}

// release frees the Lease if it names this node. It stands in for the ReleaseOnCancel of client-go 0.37,
// which goes by the holder that it saw last, and so frees a Lease that another node has taken since.
func (l leaseLock) release(ctx context.Context) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		record, _, err := l.Get(ctx)
		if err != nil || record.HolderIdentity != l.Identity() {
			return err
		}
		record.HolderIdentity = ""
		return l.Update(ctx, *record)
	})
}

// deadlineOnly returns a context that ends at ctx's deadline, but not when ctx is cancelled.
// The deadline is kept because it ends a leader's term before the Lease expires.
func deadlineOnly(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithDeadline(context.WithoutCancel(ctx), deadline)
	}
	return context.WithCancel(context.WithoutCancel(ctx))
}
