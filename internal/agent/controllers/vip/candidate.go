package vip

import (
	"context"
	"errors"
	"time"

	"github.com/tholepin/thole/internal/host/floating"
)

const (
	// leaseTime leaves room, within ten seconds, for etcd to elect a leader first.
	leaseTime   = 5 * time.Second
	renewPeriod = time.Second
	// announcements is how often a new holder tells the neighbours, as a packet may be lost.
	announcements = 3
)

var errLost = errors.New("the lease has ended")

// election is one node's side of the contest for an address.
type election interface {
	// win returns once this node has the lease. It calls waiting if another has.
	win(ctx context.Context, waiting func()) error
	// renew returns for how long the lease lasts, from no earlier than the call.
	renew(context.Context) (time.Duration, error)
	resign(context.Context) error
}

// address is a floating.Address.
type address interface {
	Hold(lifetime time.Duration) error
	Announce() error
	Release() error
}

type candidate struct {
	election election
	address  address
	report   func(holds bool)
}

// stand wins the address and keeps it, until that fails or the context ends. If
// the agent is stopping, the address and the lease are left for the next to renew.
func (c candidate) stand(ctx, agent context.Context) error {
	if err := c.election.win(ctx, func() { c.report(false) }); err != nil {
		return err
	}
	err := c.hold(ctx)
	if agent.Err() != nil {
		return err
	}
	// No other node may get the lease while the address is here.
	if released := c.address.Release(); released != nil {
		return errors.Join(err, released)
	}
	c.report(false)
	brief, cancel := context.WithTimeout(agent, renewPeriod)
	defer cancel()
	_ = c.election.resign(brief) // Otherwise the lease runs out.
	return err
}

func (c candidate) hold(ctx context.Context) error {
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
			if err := c.address.Hold(lifetime); err != nil {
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

// safeLifetime is the longest with which the address is gone before the lease is.
func safeLifetime(leaseEnds, now time.Time) time.Duration {
	return (leaseEnds.Sub(now) - floating.Lag).Truncate(time.Second)
}
