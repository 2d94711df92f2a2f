//go:build e2e && linux

package firewall_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/firewall"
	"github.com/tholepin/thole/internal/host/nft"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/test/e2e/ownnet"
)

func TestMain(m *testing.M) { ownnet.Main(m) }

var (
	pods     = netip.MustParsePrefix("10.244.0.0/16")
	openings = []hostspec.Opening{
		hostspec.TCP(22), hostspec.TCP(50000), {Protocol: "udp", Port: 4789, From: netip.MustParsePrefix("10.5.0.2/32")},
		{Link: "kubespan"}, {Forward: true, From: pods}, {Forward: true, To: pods},
	}
)

func ruleset(t *testing.T) string { return ownnet.Shell(t, "nft --stateless list ruleset 2>/dev/null") }

func TestIptablesAndDockersChain(t *testing.T) {
	ownnet.Shell(t, `nft flush ruleset; iptables -A INPUT -p tcp -m state --state NEW --dport 22 -j ACCEPT; iptables -A INPUT -j REJECT
		iptables -N DOCKER-USER; iptables -A DOCKER-USER -j RETURN; iptables -A FORWARD -j DOCKER-USER; iptables -P FORWARD DROP`)
	before, state := ruleset(t), firewall.Filters()[2].State
	blockers, err := firewall.Blockers(openings)
	require.NoError(t, err)
	require.Len(t, blockers, 2)
	assert.Equal(t, []string{"iptables", "Docker"}, []string{blockers[0].Firewall, blockers[1].Firewall})
	assert.Equal(t, openings[1:4], blockers[0].Blocked)
	assert.Equal(t, before, ruleset(t))

	ownnet.Shell(t, strings.Join(append(blockers[0].Commands, blockers[1].Commands...), "\n"))
	assert.NotEqual(t, state, firewall.Filters()[2].State)
	blockers, err = firewall.Blockers(openings)
	require.NoError(t, err)
	assert.Empty(t, blockers)

	rules, err := firewall.Rules(openings)
	require.NoError(t, err)
	for _, rule := range append(rules, rules...) {
		require.NoError(t, rule.Remove())
	}
	assert.Equal(t, before, ruleset(t))
}

func TestTheAdministratorsNftablesChainIsOnlyReported(t *testing.T) {
	ownnet.Shell(t, `nft flush ruleset; nft add table inet own; nft 'add chain inet own in { type filter hook input priority 0; policy drop; }'`)
	rules, err := firewall.Rules(openings)
	require.NoError(t, err)
	assert.Empty(t, rules)

	blockers, err := firewall.Blockers(openings)
	require.NoError(t, err)
	require.Len(t, blockers, 1)
	assert.True(t, blockers[0].Manual)
	ownnet.Shell(t, strings.Join(blockers[0].Commands, "\n"))
	assert.Contains(t, ruleset(t), "ip saddr 10.5.0.2 udp dport 4789 accept")
}

func TestRemoveChainsDeletesTheirJumpsAndNothingElse(t *testing.T) {
	ownnet.Shell(t, `nft flush ruleset; iptables -A INPUT -m comment --comment "not KUBE-A" -j ACCEPT
		iptables -t nat -N CNI-HOSTPORT-DNAT; iptables -t nat -N CNI-DN-podman; iptables -t nat -A CNI-HOSTPORT-DNAT -j CNI-DN-podman`)
	before := ruleset(t)
	ownnet.Shell(t, `iptables -N KUBE-A; iptables -N KUBE-B; iptables -A KUBE-A -j KUBE-B; iptables -I INPUT -m comment --comment "two words" -j KUBE-A
		ip6tables -t mangle -N KUBE-HINT`)
	chains, err := firewall.Chains("KUBE-")
	require.NoError(t, err)
	assert.Equal(t, []string{"KUBE-A", "KUBE-B", "KUBE-HINT"}, chains)

	require.NoError(t, firewall.RemoveChains("KUBE-"))
	require.NoError(t, firewall.RemoveChains("CNI-HOSTPORT-"))
	for _, table := range []nft.Foreign{"ip filter", "ip nat", "ip6 mangle", "ip6 nat"} {
		require.NoError(t, table.RemoveIfIdle())
	}
	assert.Equal(t, before, ruleset(t))
}
