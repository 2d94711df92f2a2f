// Package replies reads the replies of the Talos API, for its clients. It makes no calls.
package replies

import (
	"net/netip"
	"net/url"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
)

// FirstMessage returns the message in one node's reply, or nil, on which protobuf's getters are safe.
func FirstMessage[M any](messages []*M) *M {
	if len(messages) == 0 {
		return nil
	}
	return messages[0]
}

// PeerAddresses returns the addresses in an etcd member's peer URLs, each once.
func PeerAddresses(member *machine.EtcdMember) (addresses []netip.Addr) {
	for _, text := range member.GetPeerUrls() {
		if peer, err := url.Parse(text); err == nil {
			if addr, err := netip.ParseAddr(peer.Hostname()); err == nil && !slices.Contains(addresses, addr.Unmap()) {
				addresses = append(addresses, addr.Unmap())
			}
		}
	}
	return addresses
}
