package openfirewall

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/firewall"
	"github.com/tholepin/thole/internal/hostspec"
)

// testFirewall is a hostFirewall with iptables as its only filter in use.
type testFirewall interface {
	hostFirewall
	// reload replaces all rules by the administrator's, which drop every packet.
	reload()
	allows(hostspec.Opening) bool
}

// testFirewallContract checks what the controller relies on. The fake and the real firewall both
// run it.
func testFirewallContract(t *testing.T, host testFirewall) {
	iptables := func() firewall.Filter {
		filters := host.Filters()
		return filters[slices.IndexFunc(filters, func(f firewall.Filter) bool { return f.Name == "iptables" })]
	}
	api, kubelet, peer := hostspec.TCP(50000), hostspec.TCP(10250), tunnelFrom("198.51.100.11")
	allowed := func() []hostspec.Opening {
		return slices.DeleteFunc([]hostspec.Opening{api, kubelet, peer}, func(o hostspec.Opening) bool { return !host.allows(o) })
	}
	open := func(owner string, openings ...hostspec.Opening) {
		require.NoError(t, host.Open(iptables(), owner, openings))
	}

	host.reload()
	closed := iptables().State
	open("ports", api, kubelet)
	open("peers", peer)
	assert.Equal(t, []hostspec.Opening{api, kubelet, peer}, allowed())
	opened := iptables().State
	assert.NotEqual(t, closed, opened, "the state includes Thole's own rules")

	open("peers", peer)
	assert.Equal(t, opened, iptables().State, "rules that are in effect are not added twice")

	open("ports", api)
	assert.Equal(t, []hostspec.Opening{api, peer}, allowed(), "an owner's list replaces only its own rules")

	host.reload()
	assert.Empty(t, allowed())
	assert.Equal(t, closed, iptables().State, "a reload returns to an earlier state")
	open("ports", api)
	assert.Equal(t, []hostspec.Opening{api}, allowed())

	require.NoError(t, host.UndoAll())
	assert.Equal(t, closed, iptables().State)
}

func TestFakeFirewallKeepsTheContract(t *testing.T) { testFirewallContract(t, newFakeFirewall()) }

func tunnelFrom(address string) hostspec.Opening {
	addr := netip.MustParseAddr(address)
	return hostspec.Opening{Protocol: "udp", Port: 4789, From: netip.PrefixFrom(addr, addr.BitLen())}
}

type fakeFirewall struct {
	mu     sync.Mutex
	rules  map[string][]hostspec.Opening
	writes int
	fault  error
}

func newFakeFirewall() *fakeFirewall { return &fakeFirewall{rules: map[string][]hostspec.Opening{}} }

func (f *fakeFirewall) Filters() []firewall.Filter {
	f.mu.Lock()
	defer f.mu.Unlock()
	return []firewall.Filter{{Name: "iptables", State: fmt.Sprint(f.rules)}}
}

func (f *fakeFirewall) Open(_ firewall.Filter, owner string, openings []hostspec.Opening) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.fault != nil {
		return f.fault
	}
	f.writes++
	f.rules[owner] = openings
	if len(openings) == 0 {
		delete(f.rules, owner)
	}
	return nil
}

func (f *fakeFirewall) UndoAll() error {
	f.reload()
	return nil
}

func (f *fakeFirewall) reload() {
	f.mu.Lock()
	defer f.mu.Unlock()
	clear(f.rules)
}

func (f *fakeFirewall) allows(opening hostspec.Opening) bool {
	return slices.Contains(f.allowed(), opening)
}

func (f *fakeFirewall) allowed() (all []hostspec.Opening) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, openings := range f.rules {
		all = append(all, openings...)
	}
	return all
}

func (f *fakeFirewall) written() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.writes
}

func (f *fakeFirewall) failWith(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fault = err
}
