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

// fakeHost fakes etcd and the kernel, on synctest's clock.
type fakeHost struct {
	t *testing.T
	// delay is how long a renewal takes, and failure is its error.
	delay                  time.Duration
	failure, cannotRelease error

	leaseEnds, addressEnds time.Time
	announced              int
	resigned               bool
}

func (f *fakeHost) hasAddress() bool                { return time.Now().Before(f.addressEnds) }
func (*fakeHost) win(context.Context, func()) error { return nil }
func (f *fakeHost) Announce() error                 { f.announced++; return nil }

func (f *fakeHost) renew(context.Context) (time.Duration, error) {
	if f.failure != nil {
		return 0, f.failure
	}
	f.leaseEnds = time.Now().Add(leaseTime)
	time.Sleep(f.delay)
	return leaseTime, nil
}

func (f *fakeHost) resign(context.Context) error {
	assert.False(f.t, f.hasAddress(), "the lease was given up before the address")
	f.resigned = true
	return nil
}

func (f *fakeHost) Assign(lifetime time.Duration) error {
	f.addressEnds = time.Now().Add(lifetime)
	assert.GreaterOrEqual(f.t, lifetime, time.Second)
	assert.False(f.t, f.addressEnds.Add(floating.ExpiryLag).After(f.leaseEnds), "the address could outlast the lease")
	return nil
}

func (f *fakeHost) Release() error {
	if f.cannotRelease == nil {
		f.addressEnds = time.Time{}
	}
	return f.cannotRelease
}

// runFor runs a candidate until it gives up or limit has passed. With agentStops, the agent's
// context ends at the limit too.
func (f *fakeHost) runFor(limit time.Duration, agentStops bool) error {
	task, cancel := context.WithTimeout(f.t.Context(), limit)
	defer cancel()
	agent := f.t.Context()
	if agentStops {
		agent = task
	}
	return candidate{election: f, address: f, report: func(bool) {}}.run(task, agent)
}

func TestCandidate(t *testing.T) {
	const while = time.Minute + time.Millisecond
	for name, test := range map[string]func(*testing.T, *fakeHost){
		"a node that steps down releases the address, and then the lease": func(t *testing.T, f *fakeHost) {
			_ = f.runFor(while, false)
			assert.True(t, f.resigned)
			assert.Equal(t, announcements, f.announced)
		},
		"an agent that stops leaves both to the next": func(t *testing.T, f *fakeHost) {
			_ = f.runFor(while, true)
			assert.True(t, f.hasAddress())
			assert.False(t, f.resigned)
		},
		"an address that cannot be released keeps the lease": func(t *testing.T, f *fakeHost) {
			f.cannotRelease = errors.New("busy")
			assert.ErrorIs(t, f.runFor(while, false), f.cannotRelease)
			assert.False(t, f.resigned)
		},
		"slow answers never let the address outlast the lease": func(t *testing.T, f *fakeHost) {
			for f.delay = 0; f.delay < 2*leaseTime; f.delay += 250 * time.Millisecond {
				_ = f.runFor(while, true)
			}
			assert.False(t, f.hasAddress())
		},
		"a lease that is lost or cannot be renewed ends the attempt": func(t *testing.T, f *fakeHost) {
			for _, f.failure = range []error{errLost, errors.New("no leader")} {
				assert.ErrorIs(t, f.runFor(while, false), f.failure)
				assert.Zero(t, f.announced)
			}
		},
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, &fakeHost{t: t}) }) })
	}
}

func TestCheckEligible(t *testing.T) {
	voter, ready := &resources.Membership{ID: "1", Voting: true}, &resources.APIServerHealth{Ready: true}
	assert.NoError(t, checkEligible(voter, ready))
	assert.Error(t, checkEligible(nil, nil))
	assert.Error(t, checkEligible(voter, &resources.APIServerHealth{HasServed: true}))
	assert.Error(t, checkEligible(&resources.Membership{ID: "1"}, ready))
	assert.Error(t, checkEligible(&resources.Membership{ID: "1", Voting: true, Leaving: true}, ready))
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
