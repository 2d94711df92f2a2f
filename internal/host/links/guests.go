//go:build linux

package links

import "regexp"

var guestBridge = regexp.MustCompile(`^(docker|virbr|podman|cni-podman|lxcbr|lxdbr|incusbr)\d+$`)

// ServesGuests reports whether a link is the bridge through which Docker, libvirt
// or the like routes its guests.
func ServesGuests(name string) bool { return guestBridge.MatchString(name) }
