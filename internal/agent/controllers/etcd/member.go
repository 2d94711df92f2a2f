package etcd

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/siderolabs/crypto/x509"
	talosetcd "github.com/siderolabs/talos/pkg/machinery/resources/etcd"
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// member is this node's identity in etcd, and the hosts of the other control planes.
type member struct {
	// ID and Cluster are empty until etcd has reported them.
	ID       string
	Cluster  string
	Name     string
	PeerURLs []string
	CA       *x509.PEMEncodedCertificateAndKey
	Peers    []string
}

// self returns this node as a member, and its record.
func (m *Membership) self(r resources.Reader) (member, record, error) {
	node := resources.ControlPlane(r)
	if node == nil {
		return member{}, record{}, resources.PermanentError("this node is not a control plane")
	}
	current, err := m.current()
	spec, own := node.EtcdSpec(), node.Names()
	peers := union(current.Peers, resources.ControlPlaneHosts(r), m.election.announcedHosts())
	return member{
		ID: current.ID, Cluster: current.Cluster, Name: spec.Name, PeerURLs: render.EtcdPeerURLs(spec), CA: node.ControlPlane.Etcd.CA,
		Peers: slices.DeleteFunc(peers, func(host string) bool { return slices.Contains(own, host) }),
	}, current, err
}

// union returns the hosts of all lists, sorted, and each once.
func union(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

// memberList reads the cluster's members through the local member or any known peer.
func (m member) memberList(ctx context.Context) (etcdclient.MemberList, error) {
	return m.memberListFrom(ctx, append([]string{etcdclient.Local}, m.Peers...))
}

// memberListFrom reads the cluster's members through the given hosts, ignoring those in another
// cluster.
func (m member) memberListFrom(ctx context.Context, hosts []string) (etcdclient.MemberList, error) {
	cluster, _ := talosetcd.ParseMemberID(m.Cluster) // An unknown cluster is 0, which matches any.
	return etcdclient.QuorumMembersOf(ctx, m.CA, cluster, hosts)
}

// hosts returns the hosts in this member's peer URLs.
func (m member) hosts() []string { return hostsOf(&etcdserverpb.Member{PeerURLs: m.PeerURLs}) }

func (m member) is(other *etcdserverpb.Member) bool {
	return m.ID == idOf(other) || m.ID == "" && m.sharesURL(other)
}

func (m member) sharesURL(other *etcdserverpb.Member) bool {
	return slices.ContainsFunc(other.PeerURLs, func(url string) bool { return slices.Contains(m.PeerURLs, url) })
}

// otherHosts returns the hosts in the other members' peer URLs.
func (m member) otherHosts(members []*etcdserverpb.Member) []string {
	var hosts []string
	for _, other := range members {
		if !m.is(other) {
			hosts = append(hosts, hostsOf(other)...)
		}
	}
	return hosts
}

func hostsOf(other *etcdserverpb.Member) []string {
	var hosts []string
	for _, text := range other.PeerURLs {
		if address, err := url.Parse(text); err == nil {
			hosts = append(hosts, address.Hostname())
		}
	}
	return hosts
}

func idOf(other *etcdserverpb.Member) string { return talosetcd.FormatMemberID(other.ID) }

// describe names a member in a message. One that has never started has only an ID.
func describe(other *etcdserverpb.Member) string {
	name := other.Name
	if name == "" {
		name = idOf(other)
	}
	return name + " (" + strings.Join(hostsOf(other), ", ") + ")"
}

func describeAll(members []*etcdserverpb.Member) string {
	var names []string
	for _, other := range members {
		names = append(names, describe(other))
	}
	return strings.Join(names, " and ")
}
