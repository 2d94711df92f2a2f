package hostsetup

import (
	"os"
	"strings"

	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/links"
)

const ipv6Conf = "/proc/sys/net/ipv6/conf/"

// uplinks leaves out the links of pods, which must not pose as routers.
func uplinks() []string {
	all, _ := links.List() // The host's facts report it.
	var names []string
	for _, link := range all {
		if link.Physical || link.Default {
			names = append(names, link.Name)
		}
	}
	return names
}

// keepAdvertisements lets the links that listen to routers go on doing so. A
// host that forwards IPv6 would otherwise drop its default route at once.
func keepAdvertisements(conf string, names []string, given map[string]string) []ledger.Change {
	read := func(path string) string {
		value, _ := os.ReadFile(path) // A link may have no IPv6.
		return strings.TrimSpace(string(value))
	}
	const unlessForwarding, always = "1", "2"
	var changes []ledger.Change
	for _, name := range names {
		path := conf + name + "/accept_ra"
		_, chosen := given[path]
		if accepts := read(path); !chosen && (accepts == always || accepts == unlessForwarding && read(conf+name+"/forwarding") == "0") {
			changes = append(changes, ledger.Change{Kind: ledger.Setting, Name: path, Content: []byte(always)})
		}
	}
	return changes
}
