//go:build linux

package links

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/vishvananda/netlink"
)

var guestBridge = regexp.MustCompile(`^(docker|virbr|podman|cni-podman|lxcbr|lxdbr|incusbr)\d+$`)

// ServesGuests reports whether a link is the bridge through which Docker, libvirt
// or the like routes its guests.
func ServesGuests(name string) bool { return guestBridge.MatchString(name) }

// linkTypes are those that are not named like their module.
var linkTypes = map[string]string{"bonding": "bond", "8021q": "vlan", "ip_gre": "gre", "ip6_gre": "ip6gre", "ip6_tunnel": "ip6tnl", "ip_vti": "vti"}

// DrivenBy reports whether a link may depend on a kernel module.
func DrivenBy(module string) bool {
	all, err := netlink.LinkList()
	return err != nil || slices.ContainsFunc(all, func(link netlink.Link) bool {
		driver, _ := os.Readlink("/sys/class/net/" + link.Attrs().Name + "/device/driver/module") // Only hardware has one.
		return link.Type() == cmp.Or(linkTypes[module], module) || filepath.Base(driver) == module
	})
}
