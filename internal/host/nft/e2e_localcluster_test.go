//go:build e2e && linux

package nft_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/nft"
	"github.com/tholepin/thole/test/e2e/ownnet"
)

// The rules of a local cluster, as the nft program takes them.
const (
	natChains = `
	chain forward {
		type filter hook forward priority -10;
		oifname "br" ct state established,related accept
		oifname "br" iifname != "br" drop
	}
	chain postrouting {
		type nat hook postrouting priority 100;
		ip saddr 10.5.0.0/24 ip daddr != 10.5.0.0/24 oifname != "br" masquerade
	}`
	offlineChains = `
	chain forward {
		type filter hook forward priority -10;
		iifname "br" oifname != "br" drop
		oifname "br" iifname != "br" drop
	}
	chain input {
		type filter hook input priority -10;
		iifname "br" udp dport 53 reject
		iifname "br" tcp dport 53 reject with tcp reset
	}`
	ownerChains = `
	chain api_source {
		type nat hook postrouting priority 90;
		oifname "br" ip saddr 10.5.0.1 tcp dport 50000 meta skuid != 0 meta skuid != 1000 snat ip to 192.0.0.8
	}
	chain api_owner {
		type filter hook postrouting priority 110;
		oifname "br" ip saddr 10.5.0.1 tcp dport 50000 meta skuid 0 accept
		oifname "br" ip saddr 10.5.0.1 tcp dport 50000 meta skuid 1000 accept
		oifname "br" ip saddr 10.5.0.1 tcp dport 50000 tcp flags & syn == syn drop
	}`
)

func TestLocalClusterReplacesATableThatNftMade(t *testing.T) {
	load := func(chains string) { ownnet.Shell(t, "nft -f - <<'END'\ntable inet br {"+chains+"\n}\nEND") }
	for offline, chains := range map[bool]string{false: natChains, true: offlineChains} {
		load(chains + ownerChains)
		want := listing(t, "br")
		// Earlier releases matched users with a set, which must go with the table.
		load(strings.ReplaceAll(ownerChains, "skuid 1000", "skuid { 0, 1000 }"))

		rules := nft.LocalCluster{
			Bridge: "br", Subnet: netip.MustParsePrefix("10.5.0.0/24"), Gateway: netip.MustParseAddr("10.5.0.1"),
			Offline: offline, Owner: 1000, APIPort: 50000,
		}
		require.NoError(t, rules.Write("br"))
		assert.Equal(t, want, listing(t, "br"))

		load(chains)
		require.NoError(t, nft.Remove("br"))
		assert.False(t, nft.Exists("br"))
	}
}
