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

// IsGuestBridge reports whether a link is the bridge through which Docker, libvirt or
// the like routes its guests.
func IsGuestBridge(name string) bool { return guestBridge.MatchString(name) }

// linkTypes maps a kernel module to its link type, where the two names differ.
var linkTypes = map[string]string{"bonding": "bond", "8021q": "vlan", "ip_gre": "gre", "ip6_gre": "ip6gre", "ip6_tunnel": "ip6tnl", "ip_vti": "vti"}

// AnyUsesModule reports whether any link may depend on a kernel module. It is true if the
// links cannot be listed.
func AnyUsesModule(module string) bool {
	all, err := netlink.LinkList()
	return err != nil || slices.ContainsFunc(all, func(link netlink.Link) bool {
		driver, _ := os.Readlink("/sys/class/net/" + link.Attrs().Name + "/device/driver/module") // Only hardware has one.
		return link.Type() == cmp.Or(linkTypes[module], module) || filepath.Base(driver) == module
	})
}
