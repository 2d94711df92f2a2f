//go:build e2e && linux

package nft_test

import (
	"net/netip"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/nft"
	"github.com/tholepin/thole/test/e2e/ownnet"
)

func TestMain(m *testing.M) { ownnet.Main(m) }

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

// listing is a table as nft reads it back, on one line.
func listing(t *testing.T, table string) string {
	return strings.Join(strings.Fields(ownnet.Shell(t, "nft list table inet "+table)), " ")
}

func TestMasqueradeReplacesAndRemovesOnlyItsTable(t *testing.T) {
	ownnet.Shell(t, "nft add table inet other")
	require.NoError(t, nft.Remove("pods"))
	require.NoError(t, nft.Masquerade("pods", prefixes("10.1.0.0/16")))
	require.NoError(t, nft.Masquerade("pods", prefixes("10.244.0.0/16", "fd00::/48")))
	assert.Equal(t, "table inet pods { chain postrouting { type nat hook postrouting priority srcnat; policy accept; "+
		"ip saddr 10.244.0.0/16 ip daddr != 10.244.0.0/16 ip daddr != 224.0.0.0/4 masquerade fully-random "+
		"ip6 saddr fd00::/48 ip6 daddr != fd00::/48 ip6 daddr != ff00::/8 masquerade fully-random } }", listing(t, "pods"))
	assert.True(t, nft.Exists("pods"))

	calls := make(chan struct{}, 10)
	go func() { _ = nft.WatchTables(t.Context(), func() { calls <- struct{}{} }) }()
	expectCalls := func(n int) {
		require.Eventually(t, func() bool { return len(calls) >= n }, time.Minute, time.Millisecond)
	}
	expectCalls(1)
	require.NoError(t, nft.Remove("pods"))
	expectCalls(2)
	assert.False(t, nft.Exists("pods"))
	assert.True(t, nft.Exists("other"))
}

func TestSteering(t *testing.T) {
	s := nft.Steering{
		Mark: 0x40, OwnMark: 0x20, Mask: 0x60, MTU: 1420, Destinations: prefixes("192.0.2.2/32", "10.244.2.0/24", "10.244.2.0/25", "fd00::2/128"),
		DirectHosts: prefixes("192.0.2.2/32"), DirectPorts: []uint16{6443},
		DirectSources: []netip.Addr{netip.MustParseAddr("192.0.2.9")}, Exempt: []netip.Addr{netip.MustParseAddr("192.0.2.100")},
	}
	require.NoError(t, s.Write("mesh"))
	for _, part := range []string{
		"set peers4 { type ipv4_addr flags interval elements = { 10.244.2.0/24, 192.0.2.2 } }",
		"set peers6 { type ipv6_addr flags interval elements = { fd00::2 } }",
		"type filter hook prerouting priority filter; policy accept; meta mark & 0x00000060 == 0x00000020 accept ip daddr @peers4 tcp flags",
		"tcp option maxseg size set 1380 ip daddr @peers4 meta mark set meta mark | 0x00000040 ip6 daddr @peers6 tcp flags",
		"tcp option maxseg size set 1360 ip6 daddr @peers6 meta mark set meta mark | 0x00000040 } chain kubespan_outgoing",
		`meta mark & 0x00000060 == 0x00000020 accept oifname "lo" accept ip saddr 192.0.2.100 accept ip saddr 192.0.2.9 tcp sport 6443 accept`,
		"ip daddr @direct4 tcp sport 6443 accept ip daddr @direct4 tcp dport 6443 accept ip daddr @peers4 tcp flags",
		"tcp option maxseg size set 1380 ip daddr @peers4 meta mark set",
		"tcp option maxseg size set 1360 ip6 daddr @peers6 meta mark set",
	} {
		assert.Contains(t, listing(t, "mesh"), part)
	}

	s.Destinations = nil
	for i := range 15000 {
		s.Destinations = append(s.Destinations, netip.PrefixFrom(netip.AddrFrom16([16]byte{0xfd, 13: byte(i >> 8), byte(i), 1}), 128))
	}
	require.NoError(t, s.Write("mesh"), "the addresses of the largest cluster fit")
	assert.Equal(t, len(s.Destinations), strings.Count(listing(t, "mesh"), "fd00::"))
}

// From 1.1.3 on, nft stores with each set an expression that crashes the nft in kube-proxy's image.
// Thole's tables cannot have one, because they are written without the host's nft.
func TestTablesAreWrittenWithoutTheHostsNft(t *testing.T) {
	program, err := exec.LookPath("nft")
	require.NoError(t, err)
	func() {
		ownnet.Shell(t, "mount --bind /dev/null "+program)
		defer ownnet.Shell(t, "umount "+program)
		require.NoError(t, nft.Steering{MTU: 1420, Destinations: prefixes("10.244.2.0/24")}.Write("steer"))
		require.NoError(t, nft.VXLANFilter{Port: 4789, Bridge: "a", Tunnel: "b"}.Write("filter"))
	}()
	for _, table := range []string{"steer", "filter"} {
		assert.Contains(t, listing(t, table), "set peers4 { type ipv4_addr")
		require.NoError(t, nft.Remove(table))
	}
}
