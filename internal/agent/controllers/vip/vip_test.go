package vip

import (
	"context"
	"errors"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/floating"
	"github.com/tholepin/thole/internal/host/links"
	"github.com/tholepin/thole/internal/resources"
)

// world is etcd and the kernel, on synctest's clock.
type world struct {
	t *testing.T
	// delay is how long etcd's answer takes to arrive, and failure what it is.
	delay                  time.Duration
	failure, cannotRelease error

	leaseEnds, addressEnds time.Time
	announced              int
	resigned               bool
}

func (w *world) holds() bool                     { return time.Now().Before(w.addressEnds) }
func (*world) win(context.Context, func()) error { return nil }
func (w *world) Announce() error                 { w.announced++; return nil }

func (w *world) renew(context.Context) (time.Duration, error) {
	if w.failure != nil {
		return 0, w.failure
	}
	w.leaseEnds = time.Now().Add(leaseTime)
	time.Sleep(w.delay)
	return leaseTime, nil
}

func (w *world) resign(context.Context) error {
	assert.False(w.t, w.holds(), "the lease was given up before the address")
	w.resigned = true
	return nil
}

func (w *world) Hold(lifetime time.Duration) error {
	w.addressEnds = time.Now().Add(lifetime)
	assert.GreaterOrEqual(w.t, lifetime, time.Second)
	assert.False(w.t, w.addressEnds.Add(floating.Lag).After(w.leaseEnds), "the address could outlast the lease")
	return nil
}

func (w *world) Release() error {
	if w.cannotRelease == nil {
		w.addressEnds = time.Time{}
	}
	return w.cannotRelease
}

// standFor runs a candidate until it gives up, or for a time after which its task,
// and perhaps its agent, is stopped.
func (w *world) standFor(limit time.Duration, agentStops bool) error {
	task, cancel := context.WithTimeout(w.t.Context(), limit)
	defer cancel()
	agent := w.t.Context()
	if agentStops {
		agent = task
	}
	return candidate{election: w, address: w, report: func(bool) {}}.stand(task, agent)
}

func TestCandidate(t *testing.T) {
	const while = time.Minute + time.Millisecond
	for name, test := range map[string]func(*testing.T, *world){
		"a node that steps down releases the address, and then the lease": func(t *testing.T, w *world) {
			_ = w.standFor(while, false)
			assert.True(t, w.resigned)
			assert.Equal(t, announcements, w.announced)
		},
		"an agent that stops leaves both to the next": func(t *testing.T, w *world) {
			_ = w.standFor(while, true)
			assert.True(t, w.holds())
			assert.False(t, w.resigned)
		},
		"an address that cannot be released keeps the lease": func(t *testing.T, w *world) {
			w.cannotRelease = errors.New("busy")
			assert.ErrorIs(t, w.standFor(while, false), w.cannotRelease)
			assert.False(t, w.resigned)
		},
		"slow answers never let the address outlast the lease": func(t *testing.T, w *world) {
			for w.delay = 0; w.delay < 2*leaseTime; w.delay += 250 * time.Millisecond {
				_ = w.standFor(while, true)
			}
			assert.False(t, w.holds())
		},
		"a lease that is lost or cannot be renewed ends the attempt": func(t *testing.T, w *world) {
			for _, w.failure = range []error{errLost, errors.New("no leader")} {
				assert.ErrorIs(t, w.standFor(while, false), w.failure)
				assert.Zero(t, w.announced)
			}
		},
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, &world{t: t}) }) })
	}
}

func TestFitness(t *testing.T) {
	voter, ready := &resources.Membership{ID: "1", Voting: true}, &resources.APIServerHealth{Ready: true}
	assert.NoError(t, fitness(voter, ready))
	assert.Error(t, fitness(nil, nil))
	assert.Error(t, fitness(voter, &resources.APIServerHealth{HasServed: true}))
	assert.Error(t, fitness(&resources.Membership{ID: "1"}, ready))
	assert.Error(t, fitness(&resources.Membership{ID: "1", Voting: true, Leaving: true}, ready))
}

func TestLinkFor(t *testing.T) {
	all := []links.Link{{Name: "eno1", Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.5/24")}}, {Name: "eno2"}}
	for given, want := range map[string]string{"eno2": "eno2", "eth0": "eno1", "": "eno1"} {
		link, err := linkFor(config.VIP{Link: given, Address: netip.MustParseAddr("192.0.2.100")}, all)
		require.NoError(t, err)
		assert.Equal(t, want, link)
	}
	_, err := linkFor(config.VIP{Link: "eth0", Address: netip.MustParseAddr("203.0.113.1")}, all)
	assert.ErrorContains(t, err, "203.0.113.1")
}
