package etcd

import (
	"context"
	"errors"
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

// member is this node as etcd should know it, and whom it can ask.
type member struct {
	// ID is empty until the cluster has told it.
	ID       string
	Name     string
	PeerURLs []string
	CA       *x509.PEMEncodedCertificateAndKey
	Peers    []string
}

// self returns this node as a member, and its record.
func (m *Membership) self(r resources.Reader) (member, resources.Membership, error) {
	node := resources.ControlPlane(r)
	if node == nil {
		return member{}, resources.Membership{}, errors.New("this node is not a control plane")
	}
	record, err := m.current()
	spec, own := node.EtcdSpec(), node.Names()
	peers := slices.Concat(record.Peers, resources.ControlPlaneHosts(r))
	slices.Sort(peers)
	return member{
		ID: record.ID, Name: spec.Name, PeerURLs: render.EtcdPeerURLs(spec), CA: node.ControlPlane.Etcd.CA,
		Peers: slices.DeleteFunc(slices.Compact(peers), func(host string) bool { return slices.Contains(own, host) }),
	}, record, err
}

// roster asks the local member and all others that it knows of.
func (m member) roster(ctx context.Context) (etcdclient.Roster, error) {
	return etcdclient.Agreed(ctx, m.CA, append([]string{etcdclient.Local}, m.Peers...))
}

func (m member) is(other *etcdserverpb.Member) bool {
	return m.ID == idOf(other) || m.ID == "" && m.sharesURL(other)
}

func (m member) sharesURL(other *etcdserverpb.Member) bool {
	return slices.ContainsFunc(other.PeerURLs, func(url string) bool { return slices.Contains(m.PeerURLs, url) })
}

// otherHosts returns where the other members are.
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

// describe names a member for people. One that has never started has no name.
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
