//go:build linux

package wireguard

import (
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"
)

const testLink = "wg-test"

var (
	// WireGuard changes some bits of a private key, and these keys already have them set so.
	ownKey, otherOwnKey = Key{1: 1, 31: 64}, Key{1: 2, 31: 64}
	peerA, peerB        = Key{1: 3, 31: 64}.PublicKey(), Key{1: 4, 31: 64}.PublicKey()
)

func routed(prefixes ...string) (peer Peer) {
	for _, prefix := range prefixes {
		peer.AllowedIPs = append(peer.AllowedIPs, netip.MustParsePrefix(prefix))
	}
	return peer
}

func twoPeers(change func(*Device)) Device {
	device := Device{
		PrivateKey: ownKey, PresharedKey: Key{1}, Port: 51820, Mark: 32, Keepalive: 25 * time.Second,
		Peers: map[Key]Peer{peerA: routed("10.244.1.0/24", "fd00::1/128"), peerB: routed("10.244.2.0/24")},
	}
	change(&device)
	return device
}

// devices each differ from "two peers" in one respect.
var devices = map[string]Device{
	"two peers":     twoPeers(func(*Device) {}),
	"one peer":      twoPeers(func(d *Device) { delete(d.Peers, peerB) }),
	"no peers":      twoPeers(func(d *Device) { clear(d.Peers) }),
	"private key":   twoPeers(func(d *Device) { d.PrivateKey = otherOwnKey }),
	"preshared key": twoPeers(func(d *Device) { d.PresharedKey = Key{2} }),
	"port":          twoPeers(func(d *Device) { d.Port++ }),
	"mark":          twoPeers(func(d *Device) { d.Mark++ }),
	"keepalive":     twoPeers(func(d *Device) { d.Keepalive = time.Minute }),
	"other subnet":  twoPeers(func(d *Device) { d.Peers[peerB] = routed("10.244.3.0/24") }),
	"moved subnet": twoPeers(func(d *Device) {
		d.Peers[peerA], d.Peers[peerB] = routed("fd00::1/128"), routed("10.244.2.0/24", "10.244.1.0/24")
	}),
}

// recorder keeps the changes that reach a link.
type recorder struct {
	controlClient
	changes []wgtypes.Config
}

func (r *recorder) ConfigureDevice(name string, change wgtypes.Config) error {
	r.changes = append(r.changes, change)
	return r.controlClient.ConfigureDevice(name, change)
}

// testContract checks converge against a link named testLink. The fake and a real link both run it.
func testContract(t *testing.T, client controlClient) {
	set := func(t *testing.T, want Device) (before map[Key]PeerStatus, changes []wgtypes.Config) {
		link := &recorder{controlClient: client}
		require.NoError(t, converge(link, testLink, func(seen map[Key]PeerStatus) Device {
			before = seen
			return want
		}))
		return before, link.changes
	}
	usual := devices["two peers"]

	for name, changed := range devices {
		t.Run("to and from "+name, func(t *testing.T) {
			for _, want := range []Device{usual, changed, usual} {
				set(t, want)
				expectDevice(t, client, want)
				_, changes := set(t, want)
				assert.Empty(t, changes)
			}
		})
	}

	t.Run("a change to one peer leaves the rest alone", func(t *testing.T) {
		set(t, usual)
		_, changes := set(t, devices["other subnet"])
		require.Len(t, changes, 1)
		require.Len(t, changes[0].Peers, 1)
		assert.Equal(t, peerB, changes[0].Peers[0].PublicKey)
		assert.Equal(t, wgtypes.Config{Peers: changes[0].Peers}, changes[0])
	})

	t.Run("an endpoint stays until another is given", func(t *testing.T) {
		for _, text := range []string{"127.0.0.2:51820", "127.0.0.3:4500"} {
			peer := usual.Peers[peerB]
			peer.Endpoint = netip.MustParseAddrPort(text)
			set(t, usual)
			set(t, twoPeers(func(d *Device) { d.Peers[peerB] = peer }))
			set(t, devices["other subnet"])
			seen, _ := set(t, usual)
			assert.Equal(t, peer.Endpoint, seen[peerB].Endpoint)
			assert.False(t, seen[peerA].Endpoint.IsValid())
		}
	})

	t.Run("a missing link is an error", func(t *testing.T) {
		assert.ErrorIs(t, converge(client, "wg-absent", nil), os.ErrNotExist)
	})
}

func expectDevice(t *testing.T, client controlClient, want Device) {
	t.Helper()
	got, err := client.Device(testLink)
	require.NoError(t, err)
	assert.Equal(t, []any{want.PrivateKey, want.Port, want.Mark}, []any{got.PrivateKey, got.ListenPort, got.FirewallMark})
	assert.Len(t, got.Peers, len(want.Peers))
	for _, peer := range got.Peers {
		var prefixes []netip.Prefix
		for _, network := range peer.AllowedIPs {
			prefixes = append(prefixes, netip.MustParsePrefix(network.String()))
		}
		assert.ElementsMatch(t, want.Peers[peer.PublicKey].AllowedIPs, prefixes)
		assert.Equal(t, want.PresharedKey, peer.PresharedKey)
		assert.Equal(t, want.Keepalive, peer.PersistentKeepaliveInterval)
	}
}

func TestFakeLinkKeepsTheContract(t *testing.T) {
	testContract(t, &fakeLink{peers: map[Key]wgtypes.Peer{}})
}

type fakeLink struct {
	device wgtypes.Device
	peers  map[Key]wgtypes.Peer
}

func (f *fakeLink) Device(name string) (*wgtypes.Device, error) {
	if name != testLink {
		return nil, os.ErrNotExist
	}
	device := f.device
	device.Peers = slices.Collect(maps.Values(f.peers))
	return &device, nil
}

func (f *fakeLink) ConfigureDevice(_ string, change wgtypes.Config) error {
	setIfGiven(&f.device.PrivateKey, change.PrivateKey)
	setIfGiven(&f.device.ListenPort, change.ListenPort)
	setIfGiven(&f.device.FirewallMark, change.FirewallMark)
	for _, given := range change.Peers {
		peer := f.peers[given.PublicKey]
		peer.PublicKey = given.PublicKey
		setIfGiven(&peer.PresharedKey, given.PresharedKey)
		setIfGiven(&peer.PersistentKeepaliveInterval, given.PersistentKeepaliveInterval)
		if given.Endpoint != nil {
			// The net package parses an IPv4 address into 16 bytes.
			peer.Endpoint = &net.UDPAddr{IP: given.Endpoint.IP.To16(), Port: given.Endpoint.Port}
		}
		if given.ReplaceAllowedIPs {
			peer.AllowedIPs = nil
		}
		peer.AllowedIPs = append(peer.AllowedIPs, given.AllowedIPs...)
		f.peers[given.PublicKey] = peer
		if given.Remove {
			delete(f.peers, given.PublicKey)
		}
	}
	return nil
}

func setIfGiven[T any](field, value *T) {
	if value != nil {
		*field = *value
	}
}
