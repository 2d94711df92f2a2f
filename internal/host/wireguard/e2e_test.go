//go:build e2e && linux

package wireguard

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.zx2c4.com/wireguard/wgctrl"

	"github.com/tholepin/thole/test/e2e/ownnet"
)

func TestMain(m *testing.M) { ownnet.Main(m) }

func TestUserspaceLinkKeepsTheContract(t *testing.T) {
	// EnsureLink adopts a TUN link, so wireguard-go is tested even if the kernel has WireGuard.
	ownnet.Shell(t, "ip tuntap add "+testLink+" mode tun vnet_hdr; ip link set "+testLink+" up")
	defer ownnet.Shell(t, "ip link delete "+testLink)
	link, err := EnsureLink(testLink)
	require.NoError(t, err)
	require.True(t, link.Userspace)
	require.NoError(t, os.MkdirAll(SocketDir, 0o700))

	ctx, stop := context.WithCancel(t.Context())
	ready, ended := make(chan struct{}), make(chan error)
	go func() { ended <- Serve(ctx, testLink, func() { close(ready) }) }()
	select {
	case <-ready:
	case err := <-ended:
		require.FailNow(t, "the link is not served", err)
	}
	client, err := wgctrl.New()
	require.NoError(t, err)
	defer client.Close()
	testContract(t, client)

	stop()
	require.NoError(t, <-ended)
	after, err := EnsureLink(testLink)
	require.NoError(t, err)
	assert.Equal(t, link, after, "the link outlasts its server, so that packets are not sent unencrypted")
}

func TestLinkOfAnotherKindIsNotAdopted(t *testing.T) {
	_, err := EnsureLink("lo")
	assert.EqualError(t, err, "make link lo: a device link has that name")
}
