package firewall

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/godbus/dbus/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/hostspec"
)

var (
	pods     = netip.MustParsePrefix("10.244.0.0/16")
	tunnel   = hostspec.Opening{Protocol: "udp", Port: 4789, From: netip.MustParsePrefix("10.5.0.2/32")}
	mesh     = hostspec.Opening{Link: "kubespan"}
	fromPods = hostspec.Opening{Forward: true, From: pods}
	toPods6  = hostspec.Opening{Forward: true, To: netip.MustParsePrefix("fd00:10::/56")}
	sample   = []hostspec.Opening{hostspec.TCP(50000), tunnel, mesh, {From: pods}, fromPods, toPods6}
)

func commands(rules []Rule) (lines []string) {
	for _, rule := range rules {
		lines = append(lines, rule.String())
	}
	return lines
}

func TestUFWGetsRulesOnlyWhereItDrops(t *testing.T) {
	assert.Equal(t, []string{
		"ufw allow 50000/tcp comment thole",
		"ufw allow from 10.5.0.2/32 to any port 4789 proto udp comment thole",
		"ufw allow in on kubespan comment thole",
		"ufw allow from 10.244.0.0/16 comment thole",
		"ufw route allow from 10.244.0.0/16 comment thole",
		"ufw route allow to fd00:10::/56 comment thole",
	}, commands(parseUFW("IPV6=yes\nDEFAULT_INPUT_POLICY=\"DROP\"\n").rules(sample)))
	assert.Equal(t, []Rule{{Tool: ufwTool, Opening: fromPods}}, parseUFW("IPV6=no\nDEFAULT_INPUT_POLICY=\"ACCEPT\"\n").rules(sample))
}

func TestTheAdministratorsUFWRules(t *testing.T) {
	for _, test := range []struct {
		tuple  string
		wanted hostspec.Opening
		open   bool
	}{
		{"allow tcp 50000 0.0.0.0/0 any 0.0.0.0/0 in comment=74686f6c65", hostspec.TCP(50000), true},
		{"allow tcp 50000 0.0.0.0/0 any 192.168.1.0/24 in", hostspec.TCP(50000), true},
		{"limit_log tcp 22,49000:51000 0.0.0.0/0 any 0.0.0.0/0 App - in_eth0", hostspec.TCP(50000), true},
		{"allow udp 50000 0.0.0.0/0 any 0.0.0.0/0 in", hostspec.TCP(50000), false},
		{"allow tcp 50000 0.0.0.0/0 any 0.0.0.0/0 out", hostspec.TCP(50000), false},
		{"allow any any 0.0.0.0/0 any 10.244.0.0/16 in", hostspec.TCP(50000), false},
		{"allow any any 0.0.0.0/0 any 0.0.0.0/0 in_kubespan", hostspec.TCP(50000), false},
		{"allow any any 0.0.0.0/0 any 0.0.0.0/0 in_kubespan", mesh, true},
		{"allow any any 0.0.0.0/0 any 10.0.0.0/8 in", tunnel, true},
		{"allow udp 4789 0.0.0.0/0 any 10.5.0.3 in", tunnel, false},
		{"allow any any 0.0.0.0/0 any 10.244.0.0/16 in", fromPods, false},
		{"route:allow any any 0.0.0.0/0 any 10.244.1.0/24 in", fromPods, false},
		{"route:allow any any 0.0.0.0/0 any 10.244.0.0/16 in", fromPods, true},
		{"route:allow any any 0.0.0.0/0 any 0.0.0.0/0 in", toPods6, false},
	} {
		open, err := parseUFW("### tuple ### " + test.tuple).allows(test.wanted)
		require.NoError(t, err)
		assert.Equal(t, test.open, open, "%s, for %s", test.tuple, test.wanted)
	}
	_, err := parseUFW("### tuple ### deny tcp 50000 0.0.0.0/0 any 0.0.0.0/0 in").allows(hostspec.TCP(50000))
	assert.ErrorContains(t, err, "a rule to deny 50000/tcp")
}

func TestFirewalldCommands(t *testing.T) {
	all := commands(zoneRules(sample, []string{"public", trustedZone}))
	assert.Len(t, all, 8)
	assert.Subset(t, all, []string{
		"firewall-cmd --zone=public --add-port=50000/tcp",
		"firewall-cmd --permanent --zone=public --add-port=50000/tcp",
		`firewall-cmd --zone=public '--add-rich-rule=rule family="ipv4" source address="10.5.0.2/32" port port="4789" protocol="udp" accept'`,
		"firewall-cmd --zone=trusted --add-interface=kubespan",
		"firewall-cmd --zone=trusted --add-source=10.244.0.0/16",
	})
}

func TestFirewalldRemedy(t *testing.T) {
	remedy := func(trusted bool, err error) string {
		return firewalldRemedy(netip.MustParsePrefix("10.5.0.0/24"), func(Rule) (bool, error) { return trusted, err })
	}
	assert.Equal(t, "firewall-cmd --zone=trusted --add-source=10.5.0.0/24", remedy(false, nil))
	assert.Empty(t, remedy(true, nil))
	assert.Empty(t, remedy(false, assert.AnError))
}

// The signatures are those that the firewalld of Debian 13 lists on D-Bus.
func TestFirewalldMethods(t *testing.T) {
	var adds, queries []string
	for _, rule := range zoneRules(sample, []string{"public"}) {
		describe := func(verb string) string {
			name, args := firewalld{}.method(verb, rule)
			return fmt.Sprint(name, " ", dbus.SignatureOf(args...), " ", args)
		}
		adds, queries = append(adds, describe("add")), append(queries, describe("query"))
	}
	const rich = `rule family="ipv4" source address="10.5.0.2/32" port port="4789" protocol="udp" accept`
	assert.ElementsMatch(t, []string{
		"zone.addPort sssi [public 50000 tcp 0]", "config.zone.addPort ss [50000 tcp]",
		"zone.addRichRule ssi [public " + rich + " 0]", "config.zone.addRichRule s [" + rich + "]",
		"zone.addInterface ss [trusted kubespan]", "config.zone.addInterface s [kubespan]",
		"zone.addSource ss [trusted 10.244.0.0/16]", "config.zone.addSource s [10.244.0.0/16]",
	}, adds)
	assert.Contains(t, queries, "zone.queryPort sss [public 50000 tcp]")
}
