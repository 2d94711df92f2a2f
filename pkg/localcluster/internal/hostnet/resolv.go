//go:build linux

package hostnet

import (
	"net/netip"
	"os"
	"strings"
)

// ResolvConf returns the nodes' resolv.conf. If the host has no name server
// that they could use it names the gateway, and ok is false.
func (n Network) ResolvConf() (text string, ok bool) {
	var candidates []string
	// Behind a loopback stub, the real servers are in one of the later files.
	for _, path := range []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf", "/run/NetworkManager/no-stub-resolv.conf"} {
		if data, err := os.ReadFile(path); err == nil {
			candidates = append(candidates, string(data))
		}
	}
	return n.resolvConf(candidates)
}

func (n Network) resolvConf(candidates []string) (text string, ok bool) {
	gateway := "nameserver " + n.Gateway().String() + "\n"
	if n.Offline {
		return gateway, true
	}
	for _, candidate := range candidates {
		var servers, search string
		for line := range strings.Lines(candidate) {
			switch words := strings.Fields(line); {
			case len(words) < 2:
			case words[0] == "search" && words[1] != ".":
				search = strings.Join(words, " ") + "\n"
			case words[0] == "nameserver":
				if addr, err := netip.ParseAddr(words[1]); err == nil && addr.Is4() && !addr.IsLoopback() && !addr.IsUnspecified() {
					servers += "nameserver " + addr.String() + "\n"
				}
			}
		}
		if servers != "" {
			return servers + search, true
		}
	}
	return gateway, false
}
