package mesh

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/kubespan"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/links"
	"github.com/tholepin/thole/internal/host/nft"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/host/wireguard"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	owner     = "kubespan"
	linkName  = constants.KubeSpanLinkName
	tableName = "thole-kubespan"
	port      = constants.KubeSpanDefaultPort

	// checkPeriod is how often the link is read while every peer is up.
	checkPeriod = 30 * time.Second
	// After KubeSpan is disabled, the tunnel stays up for between these two times.
	shortestLinger, longestLinger = time.Second, 15 * time.Second
)

var (
	policy = links.Policy{Mark: constants.KubeSpanDefaultForceFirewallMark, Mask: constants.KubeSpanDefaultFirewallMask, Table: constants.KubeSpanDefaultRoutingTable}
	// tcpPolicy is for the connections that are older than the tunnel, and whose segments are too large
	// for it. The kernel would refuse those, and store the tunnel's MTU as the path MTU to the peer. The
	// encrypted packets take that path too, so all of them would be fragmented, and not just these.
	// Only a userspace link gets it. The kernel's WireGuard pads packets as far as their route's MTU
	// allows, which would make full-size ones too large for the path.
	tcpPolicy = links.Policy{Mark: policy.Mark, Mask: policy.Mask, Table: policy.Table + 1, TCPOfAnySize: true}
	// placeholder is an IPv4 address for the link, and carries no traffic. Even a loose
	// reverse-path filter drops the IPv4 packets of a link that has no IPv4 address.
	placeholder = netip.MustParsePrefix("127.0.0.180/32")
)

// tunnel manages the WireGuard link, its routing and the peers' statuses.
type tunnel struct {
	hostLedger *ledger.Ledger
	disk       *store.Store
	now        func() time.Time

	// steered is the nftables table as last written, and nil while the mesh is off.
	steered   *nft.Steering
	poll      reconcile.Backoff
	turnedOff time.Time
}

func tunnelController(disk *store.Store, hostLedger *ledger.Ledger, now func() time.Time) reconcile.Controller {
	t := &tunnel{hostLedger: hostLedger, disk: disk, now: now}
	return reconcile.Controller{
		Name:      owner,
		Inputs:    resources.NodeAnd(resources.KubeSpanIdentity, resources.PeersDecided, resources.PeerSpecs, resources.NodeStatuses),
		Outputs:   []resources.Ref{resources.PeerStatuses},
		Reconcile: t.reconcile,
	}
}

func (t *tunnel) reconcile(_ context.Context, p *reconcile.Pass) error {
	node, identity := resources.Node(p), resources.KubeSpanIdentity.Get(p)
	if node == nil || node.KubeSpan == nil {
		return t.turnOff(p, node)
	}
	t.turnedOff = time.Time{}
	// Until the peers are known, leave the link of an earlier agent as it is.
	if identity == nil || resources.PeersDecided.Get(p) == nil {
		return reconcile.Waiting("the list of peers")
	}
	specs := resources.PeerSpecs.List(p)
	// Read the config again: if KubeSpan has just been disabled, the list of peers may be partly
	// removed.
	if model := resources.Model.Get(p); model == nil || model.KubeSpan == nil {
		return reconcile.Waiting("the mesh to be turned off")
	}

	link, err := t.ensureLink(p, int(node.KubeSpan.MTU), identity.Address)
	if err != nil {
		return err
	}
	all, err := t.configure(p, *node, *identity, specs)
	if err != nil {
		return err
	}

	p.Unfinished(reconcile.WakeOn(p, "routes", policy.Watch))
	p.Unfinished(reconcile.WakeOn(p, "tables", nft.WatchTables))
	p.Unfinished(policy.Converge(linkName, constants.KubeSpanDefaultRulePriority))
	if link.Userspace {
		// This gets the next lower number, and so comes first.
		p.Unfinished(tcpPolicy.Converge(linkName, constants.KubeSpanDefaultRulePriority))
	}
	fresh, err := unannounced(p, t.disk, node)
	p.Unfinished(err)
	if next := steering(*node, all, fresh); !reflect.DeepEqual(&next, t.steered) || !nft.Exists(tableName) {
		if err := next.Write(tableName); err != nil {
			return err
		}
		t.steered = &next
		t.poll.Reset()
	}

	// WireGuard sends no event for a handshake, so poll.
	p.After(checkPeriod)
	for _, peer := range all {
		if !peer.up {
			p.After(t.poll.Next())
			break
		}
	}
	return nil
}

// turnOff removes the tunnel. It first waits for the peers to learn that this node has left the
// mesh, because that news may reach them only through the tunnel.
func (t *tunnel) turnOff(p *reconcile.Pass, node *render.Node) error {
	if t.steered != nil {
		if t.turnedOff.IsZero() {
			t.turnedOff = t.now()
		}
		announced := annotation(p, node, constants.KubeSpanPublicKeyAnnotation) != ""
		if waited := t.now().Sub(t.turnedOff); waited < shortestLinger || waited < longestLinger && announced {
			p.After(shortestLinger / 4)
			return reconcile.Waiting("the peers to learn that the mesh is off")
		}
	}
	t.steered = nil
	return errors.Join(t.hostLedger.Converge(owner), announcedEntry.Remove(t.disk))
}

func (t *tunnel) ensureLink(p *reconcile.Pass, mtu int, address netip.Prefix) (wireguard.Link, error) {
	// The ledger undoes these in reverse order. The table that marks packets goes first, so that no
	// marked packet is left without a route.
	err := t.hostLedger.Converge(owner,
		ledger.Change{Kind: ledger.Dir, Name: wireguard.SocketDir},
		ledger.Change{Kind: ledger.Socket, Name: wireguard.Socket(linkName)},
		ledger.Change{Kind: ledger.Link, Name: linkName},
		ledger.Change{Kind: ledger.Rule, Name: policy.String()},
		ledger.Change{Kind: ledger.Rule, Name: tcpPolicy.String()},
		ledger.Change{Kind: ledger.Table, Name: tableName},
	)
	if err != nil {
		return wireguard.Link{}, err
	}
	// The kernel's WireGuard turns off send_redirects for the whole host, so record its value for a
	// reset to restore.
	p.Unfinished(t.hostLedger.RecordExternal(ledger.Change{Kind: ledger.Setting, Name: "/proc/sys/net/ipv4/conf/all/send_redirects"}))
	link, err := wireguard.EnsureLink(linkName)
	if err != nil {
		return link, err
	}
	// A host without IPv6 gets no mesh address, and still carries IPv4.
	p.Unfinished(links.SetUp(linkName, mtu, address, placeholder))
	// Replies to a peer are routed to the link only by their mark, which a strict reverse-path
	// filter ignores. The kernel uses the looser of this setting and the host's.
	if err := os.WriteFile("/proc/sys/net/ipv4/conf/"+linkName+"/rp_filter", []byte("2"), 0); err != nil {
		p.Unfinished(fmt.Errorf("loosen the reverse-path filter of %s: %w", linkName, err))
	}
	if !link.Userspace {
		return link, nil
	}
	serving, err := p.Go(reconcile.Task{Name: "wireguard-go", Key: link.Index, Work: func(ctx context.Context, working func()) error {
		return wireguard.Serve(ctx, linkName, working)
	}})
	return link, reconcile.Until(serving, err, "WireGuard running in the agent")
}

// configure updates each peer's state and endpoint, applies them to the link, and publishes the
// statuses.
func (t *tunnel) configure(p *reconcile.Pass, node render.Node, identity kubespan.IdentitySpec, specs []resources.Item[kubespan.PeerSpecSpec]) ([]peer, error) {
	private, err1 := wgtypes.ParseKey(identity.PrivateKey)
	preshared, err2 := wgtypes.ParseKey(node.Cluster.Secret)
	if err1 != nil || err2 != nil {
		return nil, errors.New("read the mesh's keys: one is not 32 bytes in base64")
	}
	device := wireguard.Device{
		PrivateKey: private, PresharedKey: preshared, Port: port, Mark: constants.KubeSpanDefaultFirewallMark,
		Keepalive: constants.KubeSpanDefaultPeerKeepalive, Peers: map[wireguard.Key]wireguard.Peer{},
	}
	statuses := make([]kubespan.PeerStatusSpec, len(specs))
	err := wireguard.Converge(linkName, func(seen map[wireguard.Key]wireguard.PeerStatus) wireguard.Device {
		for i, item := range specs {
			key, _ := wgtypes.ParseKey(item.ID) // A PeerSpec's ID is its public key.
			if previous := resources.PeerStatuses.ID(item.ID).Get(p); previous != nil {
				statuses[i] = *previous
			}
			var endpoint netip.AddrPort
			statuses[i], endpoint = advance(statuses[i], *item.Spec, seen[key], t.now())
			device.Peers[key] = wireguard.Peer{AllowedIPs: item.Spec.AllowedIPs, Endpoint: endpoint}
		}
		return device
	})
	if err != nil {
		return nil, err
	}
	all := make([]peer, len(specs))
	for i, item := range specs {
		resources.PeerStatuses.ID(item.ID).Put(p, statuses[i])
		all[i] = peer{spec: *item.Spec, up: statuses[i].State == kubespan.PeerStateUp}
	}
	return all, nil
}
