package kube

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/tholepin/thole/internal/resources"
)

// leaseRequestTimeout also bounds how long releasing a Lease can delay the agent's stop.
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
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: e.Lease},
			Client:     client.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: e.Node},
		},
		LeaseDuration: e.Duration, RenewDeadline: e.Duration * 2 / 3, RetryPeriod: e.Retry, ReleaseOnCancel: true, Callbacks: callbacks,
	})
	if err != nil {
		return fmt.Errorf("set up the election for Lease kube-system/%s: %w", e.Lease, err)
	}
	for ctx.Err() == nil {
		elector.Run(ctx)
	}
	return nil
}
