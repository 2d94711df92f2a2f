package staticpods

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"

	"github.com/tholepin/thole/internal/store"
)

// Endpoint is where the pods are served. It is chosen once, because the kubelet
// makes the URL part of each pod's UID.
type Endpoint struct {
	Address netip.AddrPort `json:"address"`
	Token   string         `json:"token"`
}

// Only root can bind these ports. Whoever binds the server's while the agent is
// down can run any pod.
const firstPort, lastPort = 1001, 1020

const endpointEntry store.Entry[Endpoint] = "static-pod-server"

// ChooseEndpoint returns the stored endpoint, or stores a free one.
func ChooseEndpoint(ctx context.Context, disk *store.Store) (Endpoint, error) {
	return endpointEntry.Once(disk, func() (Endpoint, error) {
		var err error
		for port := uint16(firstPort); port <= lastPort; port++ {
			address := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port)
			var listener net.Listener
			if listener, err = listen(ctx, address); err == nil {
				return Endpoint{Address: address, Token: rand.Text()}, listener.Close()
			}
		}
		return Endpoint{}, fmt.Errorf("find a port from %d to %d for the static pod server: %w", firstPort, lastPort, err)
	})
}
