//go:build e2e && vm

// Package vm boots Debian under QEMU's software emulation, for the tests that
// need systemd, cgroup v2 or kernel WireGuard. 'make test-vm' runs them.
//
// A machine starts from its [System]'s image, and its changes end with it. Commands
// go over a serial port, so they work whatever a test does to the network. The
// only network that a machine can join is that of an offline local cluster.
package vm

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/tholepin/thole/test/e2e/harness"
)

// Share is the read-only folder in which the VM has [Options.Files].
const Share = "/mnt/share"

// System names an image that tools/build-vm-image.sh makes.
type System string

const (
	// Debian12 has runc, and ufw, which is off.
	Debian12 System = "bookworm"
	// Debian13 has crun and no runc, and runs firewalld.
	Debian13 System = "trixie"
)

// Options describe a machine.
type Options struct {
	// System is [Debian12] if empty.
	System System
	// Hostname is "vm" if empty.
	Hostname string
	// Cluster, if set, is what [Start] attaches the machine to.
	Cluster *harness.Cluster
	// Files appear in [Share] under their base names.
	Files []string
}

// Machine is a running VM.
type Machine struct {
	// Address is that of eth0, once the machine is attached.
	Address netip.Addr

	tap     string
	port    *port
	monitor *os.File
	up      bool
	logf    func(format string, args ...any)
}

// Start returns a machine that has booted.
func Start(t *testing.T, options Options) *Machine {
	t.Helper()
	m := Launch(t, options)
	m.Wait(t)
	if options.Cluster != nil {
		m.Attach(t, options.Cluster)
	}
	return m
}

// Launch returns a machine that is still booting. It is killed when the test
// ends. If the test has failed by then, the end of its console is shown.
func Launch(t *testing.T, options Options) *Machine {
	t.Helper()
	dir := t.TempDir()
	console := filepath.Join(dir, "console.log")
	m := &Machine{tap: "tholevm" + strings.ToLower(rand.Text()[:6]), logf: t.Logf}
	m.runQEMU(t, cmp.Or(options.System, Debian12), cmp.Or(options.Hostname, "vm"), makeShare(t, dir, options.Files), console)
	t.Cleanup(func() {
		if t.Failed() {
			text, _ := os.ReadFile(console)
			t.Logf("the VM's console:\n%s", text[max(0, len(text)-4096):])
		}
	})
	return m
}

// Wait returns once systemd has finished the boot.
func (m *Machine) Wait(t *testing.T) {
	t.Helper()
	if m.up {
		return
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*harness.Patience)
	defer cancel()
	_, err := await(ctx, m.port, m.port.booted)
	require.NoError(t, err, "wait for the VM to boot")

	// A failed unit is no error here; a test that cares checks for it.
	state, err := m.Command("systemctl", "is-system-running", "--wait").Try()
	require.Contains(t, []string{"running", "degraded"}, state, err)
	m.up = true
}

// Attach plugs the machine into a cluster's bridge, as host 200 of its subnet and
// with a default route. That lasts across reboots.
func (m *Machine) Attach(t *testing.T, cluster *harness.Cluster) {
	t.Helper()
	require.True(t, cluster.Offline(), "the VM must have no way off this machine")
	m.Wait(t)

	tap, err := netlink.LinkByName(m.tap)
	require.NoError(t, err)
	bridge, err := netlink.LinkByName(cluster.Bridge())
	require.NoError(t, err)
	require.NoError(t, netlink.LinkSetMaster(tap, bridge))
	require.NoError(t, netlink.LinkSetUp(tap))

	address := cluster.CIDR().Addr().As4()
	address[3] = 200
	m.Address = netip.AddrFrom4(address)
	m.WriteFile(t, "/etc/systemd/network/eth0.network", fmt.Appendf(nil,
		"[Match]\nName=eth0\n\n[Network]\nAddress=%s/%d\nGateway=%s\nIPv6AcceptRA=no\n", m.Address, cluster.CIDR().Bits(), cluster.Gateway()))
	m.Shell("networkctl reload; /lib/systemd/systemd-networkd-wait-online --interface eth0:routable").Run(t)
}

// Reboot shuts the machine down in order, and waits for the next boot.
func (m *Machine) Reboot(t *testing.T) {
	t.Helper()
	// The shutdown may end the command before it answers.
	_, _ = m.Command("systemctl", "reboot").Try()
	m.up = false
	m.Wait(t)
}

// PowerCut resets the machine, and waits for the next boot. What the guest had
// not written to its disk is lost.
func (m *Machine) PowerCut(t *testing.T) {
	t.Helper()
	_, err := m.monitor.WriteString("system_reset\n")
	require.NoError(t, err)
	m.up = false
	m.Wait(t)
}
