package vip

import (
	"context"
	"errors"
	"time"

	"github.com/tholepin/thole/internal/host/floating"
)

const (
	// leaseTime is short enough for a failover within ten seconds, even if etcd must elect a leader
	// first.
	leaseTime   = 5 * time.Second
	renewPeriod = time.Second
	// announcements is how many times a new owner announces the address on the link, because a
	// packet may be lost.
	announcements = 3
)

var errLost = errors.New("the lease has ended")

// election is one node's part in the leader election for an address.
type election interface {
	// win returns once this node has the lease. It calls waiting while another node has it.
	win(ctx context.Context, waiting func()) error
	// renew extends the lease, and returns its TTL, which starts no earlier than the call.
	renew(context.Context) (time.Duration, error)
	resign(context.Context) error
}

// address is the part of floating.Address that a candidate uses.
type address interface {
	Assign(lifetime time.Duration) error
	Announce() error
	Release() error
}

type candidate struct {
	election election
	address  address
	report   func(hasAddress bool)
}

// run wins the election and keeps the address, until a renewal fails or ctx ends. If agent has
// ended too, the agent is stopping: the address and the lease are then left for the next agent to
// renew.
func (c candidate) run(ctx, agent context.Context) error {
	if err := c.election.win(ctx, func() { c.report(false) }); err != nil {
		return err
	}
	err := c.keepRenewing(ctx)
	if agent.Err() != nil {
		return err
	}
	// Remove the address before giving up the lease, so that two nodes never have it at once.
	if released := c.address.Release(); released != nil {
		return errors.Join(err, released)
	}
	c.report(false)
	brief, cancel := context.WithTimeout(agent, renewPeriod)
	defer cancel()
	_ = c.election.resign(brief) // If this fails, the lease expires by itself.
	return err
}

// keepRenewing renews the lease and the address's lifetime until the lease is lost or ctx ends.
func (c candidate) keepRenewing(ctx context.Context) error {
	var (
		leaseEnds   = time.Now().Add(leaseTime)
		addressEnds time.Time
		unannounced int
	)
	for {
		asked := time.Now()
		brief, cancel := context.WithTimeout(ctx, renewPeriod)
		granted, err := c.election.renew(brief)
		cancel()
		if errors.Is(err, errLost) || err != nil && time.Now().After(leaseEnds) {
			return err
		}
		if err == nil {
			leaseEnds = asked.Add(granted)
		}

		now := time.Now()
		if lifetime := safeLifetime(leaseEnds, now); err == nil && lifetime > 0 {
			if err := c.address.Assign(lifetime); err != nil {
				return err
			}
			if now.After(addressEnds) {
				unannounced = announcements
				c.report(true)
			}
			addressEnds = now.Add(lifetime)
			if unannounced > 0 {
				unannounced--
				if err := c.address.Announce(); err != nil {
					return err
				}
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Until(asked.Add(renewPeriod))):
		}
	}
}

// safeLifetime returns the longest address lifetime that ends before the lease does.
func safeLifetime(leaseEnds, now time.Time) time.Duration {
	return (leaseEnds.Sub(now) - floating.ExpiryLag).Truncate(time.Second)
}
