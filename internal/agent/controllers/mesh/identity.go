package mesh

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/resources/kubespan"
	"github.com/siderolabs/talos/pkg/machinery/resources/network"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/links"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/resources"
)

const identityEntry store.Mirrored[identity] = "kubespan-identity"

// identity is the node's WireGuard key, and the MAC from which its mesh address is derived. It is
// chosen once, and kept for as long as the node has a config.
type identity struct {
	PrivateKey wgtypes.Key `json:"privateKey"`
	MAC        [6]byte     `json:"mac"`
}

// Validate implements store.Validator.
func (i identity) Validate() error {
	if i.PrivateKey == (wgtypes.Key{}) {
		return errors.New("the identity has no key")
	}
	return nil
}

func identityController(disk *store.Store) reconcile.Controller {
	return reconcile.Controller{
		Name:    "kubespan-identity",
		Inputs:  []resources.Ref{resources.Model},
		Outputs: []resources.Ref{resources.KubeSpanIdentity},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			model := resources.Model.Get(p)
			if model == nil {
				return identityEntry.Remove(disk)
			}
			if model.KubeSpan == nil {
				return nil
			}
			stored, err := identityEntry.Once(disk, newIdentity)
			if err == nil {
				resources.KubeSpanIdentity.Put(p, stored.spec(model.Cluster.ID))
			}
			return err
		},
	}
}

func newIdentity() (identity, error) {
	all, err := links.List()
	if err != nil {
		return identity{}, err
	}
	key, err := wgtypes.GeneratePrivateKey()
	return identity{PrivateKey: key, MAC: chooseMAC(all, key.PublicKey())}, err
}

// chooseMAC returns the MAC of the first physical link. A container has none, so next comes the
// default route's link. A host that is reached through a tunnel may have no MAC at all, and uses
// bytes of its public key.
func chooseMAC(all []links.Link, public wgtypes.Key) [6]byte {
	for _, fits := range []func(links.Link) bool{func(l links.Link) bool { return l.Physical }, func(l links.Link) bool { return l.Default }} {
		if i := slices.IndexFunc(all, func(link links.Link) bool { return fits(link) && len(link.MAC) == 6 }); i >= 0 {
			return [6]byte(all[i].MAC)
		}
	}
	return [6]byte(public[:])
}

func (i identity) spec(clusterID string) kubespan.IdentitySpec {
	subnet := network.ULAPrefix(clusterID, network.ULAKubeSpan)
	address := subnet.Addr().As16()
	// The modified EUI-64 of RFC 4291.
	copy(address[8:], []byte{i.MAC[0] ^ 0x02, i.MAC[1], i.MAC[2], 0xff, 0xfe, i.MAC[3], i.MAC[4], i.MAC[5]})
	return kubespan.IdentitySpec{
		Address: netip.PrefixFrom(netip.AddrFrom16(address), subnet.Bits()), Subnet: subnet,
		PrivateKey: i.PrivateKey.String(), PublicKey: i.PrivateKey.PublicKey().String(),
	}
}
