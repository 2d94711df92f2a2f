//go:build e2e

package openfirewall

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/test/e2e/ownnet"
)

func TestMain(m *testing.M) { ownnet.Main(m) }

func TestIptablesKeepsTheContract(t *testing.T) {
	// Hide the settings of the host's ufw, which the network namespace does not cover.
	ownnet.Shell(t, "[ ! -d /etc/ufw ] || mount -t tmpfs tmpfs /etc/ufw")
	disk, err := store.Open(t.TempDir())
	require.NoError(t, err)
	hostLedger, err := ledger.Firewall.Open(disk)
	require.NoError(t, err)
	testFirewallContract(t, realFirewall{recordedFirewall{hostLedger}, t})
}

type realFirewall struct {
	recordedFirewall
	t *testing.T
}

func (f realFirewall) reload() { ownnet.Shell(f.t, "iptables -F INPUT; iptables -P INPUT DROP") }

func (f realFirewall) allows(opening hostspec.Opening) bool {
	return strings.Contains(ownnet.Shell(f.t, "iptables -S INPUT"), fmt.Sprintf("-m %s --dport %d ", opening.Protocol, opening.Port))
}
