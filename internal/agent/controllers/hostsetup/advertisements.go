package hostsetup

import (
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/links"
)

const ipv6Conf = "/proc/sys/net/ipv6/conf/"

// uplinks returns the physical links and the default route's. Pods' links are left out, so that a
// pod cannot act as the host's IPv6 router.
func uplinks() []string {
	all, _ := links.List() // The facts controller reports this error.
	var names []string
	for _, link := range all {
		if link.Physical || link.Default {
			names = append(names, link.Name)
		}
	}
	return names
}

// keepAdvertisements sets accept_ra=2 on the links that now accept IPv6 router advertisements,
// unless the config sets it. Turning on IPv6 forwarding would otherwise make the host drop its
// default route at once.
func keepAdvertisements(conf string, names []string, given map[string]string) []ledger.Change {
	const unlessForwarding, always = "1", "2"
	var changes []ledger.Change
	for _, name := range names {
		path := conf + name + "/accept_ra"
		_, chosen := given[path]
		if accepts := readSetting(path); !chosen && (accepts == always || accepts == unlessForwarding && readSetting(conf+name+"/forwarding") == "0") {
			changes = append(changes, ledger.Change{Kind: ledger.Setting, Name: path, Content: []byte(always)})
		}
	}
	return changes
}
