package etcd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/crypto/x509"
	talosetcd "github.com/siderolabs/talos/pkg/machinery/resources/etcd"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/render"
)

const reachTimeout = 3 * time.Second

var errNoCluster = errors.New("no control plane runs etcd")

// member is this node as etcd should know it, and whom it can ask.
type member struct {
	Name     string
	PeerURLs []string
	CA       *x509.PEMEncodedCertificateAndKey
	Peers    []string
}

// join adds this node as a learner. It can be repeated after a crash at any point.
func (m member) join(ctx context.Context) (origin *render.EtcdOrigin, err error) {
	err = m.askPeers(ctx, func(ctx context.Context, client *clientv3.Client) error {
		list, err := client.MemberList(ctx)
		if err != nil {
			return err
		}
		members := list.Members
		if !slices.ContainsFunc(members, m.isUnstartedSelf) {
			if err := m.removeFormerSelf(ctx, client, members); err != nil {
				return err
			}
			added, err := client.MemberAddAsLearner(ctx, m.PeerURLs)
			if err != nil {
				return err
			}
			members = added.Members
		}
		origin = m.originAmong(members)
		return nil
	})
	return origin, err
}

func (m member) sharesURL(other *etcdserverpb.Member) bool {
	return slices.ContainsFunc(other.PeerURLs, func(url string) bool { return slices.Contains(m.PeerURLs, url) })
}

// isUnstartedSelf relies on a member having no name until it first starts.
func (m member) isUnstartedSelf(other *etcdserverpb.Member) bool {
	return other.Name == "" && m.sharesURL(other)
}

// removeFormerSelf removes the member that this node replaces: one at its
// address, or one of its name that no longer answers.
func (m member) removeFormerSelf(ctx context.Context, client *clientv3.Client, members []*etcdserverpb.Member) error {
	for _, other := range members {
		if !m.sharesURL(other) && other.Name != m.Name {
			continue
		}
		if !m.sharesURL(other) && reachable(ctx, other.PeerURLs) {
			return fmt.Errorf("the live member at %s is also called %s; give this node another host name", strings.Join(other.PeerURLs, ","), m.Name)
		}
		if _, err := client.MemberRemove(ctx, other.ID); err != nil {
			return fmt.Errorf("remove the former member %s: %w", talosetcd.FormatMemberID(other.ID), err)
		}
	}
	return nil
}

func (m member) originAmong(members []*etcdserverpb.Member) *render.EtcdOrigin {
	origin := &render.EtcdOrigin{}
	for _, other := range members {
		name := other.Name
		if m.isUnstartedSelf(other) {
			name = m.Name
		} else if name == "" {
			name = talosetcd.FormatMemberID(other.ID)
		}
		for _, url := range other.PeerURLs {
			origin.Peers = append(origin.Peers, name+"="+url)
		}
	}
	return origin
}

// settle gets the running member its vote, and makes the cluster follow a
// change of its address. It returns the member's ID.
func (m member) settle(ctx context.Context) (id uint64, err error) {
	var self *etcdserverpb.Member
	err = etcdclient.With(ctx, m.CA, etcdclient.Local, func(ctx context.Context, client *clientv3.Client) error {
		status, err := client.Status(ctx, client.Endpoints()[0])
		if err != nil {
			return err
		}
		self = &etcdserverpb.Member{ID: status.Header.MemberId, IsLearner: status.IsLearner}
		// A learner answers nothing else.
		if status.IsLearner {
			return nil
		}
		return m.updateAddress(ctx, client, self.ID)
	})
	if err != nil || !self.IsLearner {
		return self.GetID(), err
	}
	return self.ID, m.askPeers(ctx, func(ctx context.Context, client *clientv3.Client) error {
		if _, err := client.MemberPromote(ctx, self.ID); !errors.Is(err, rpctypes.ErrMemberNotLearner) {
			return err
		}
		return nil
	})
}

func (m member) updateAddress(ctx context.Context, client *clientv3.Client, id uint64) error {
	list, err := client.MemberList(ctx, clientv3.WithSerializable())
	if err != nil {
		return err
	}
	if slices.ContainsFunc(list.Members, func(other *etcdserverpb.Member) bool {
		return other.ID == id && !slices.Equal(slices.Sorted(slices.Values(other.PeerURLs)), slices.Sorted(slices.Values(m.PeerURLs)))
	}) {
		_, err = client.MemberUpdate(ctx, id, m.PeerURLs)
	}
	return err
}

// askPeers tries each control plane that runs etcd, until one does the job.
func (m member) askPeers(ctx context.Context, job func(context.Context, *clientv3.Client) error) error {
	var failure error
	for _, host := range etcdclient.Serving(ctx, m.CA, m.Peers) {
		err := etcdclient.With(ctx, m.CA, host, job)
		if err == nil {
			return nil
		}
		if failure == nil || !strings.Contains(err.Error(), "not supported for learner") {
			failure = fmt.Errorf("%s: %w", host, err)
		}
	}
	if failure == nil {
		return errNoCluster
	}
	return failure
}

func reachable(ctx context.Context, urls []string) bool {
	return slices.ContainsFunc(urls, func(text string) bool {
		address, err := url.Parse(text)
		if err != nil {
			return false
		}
		conn, err := (&net.Dialer{Timeout: reachTimeout}).DialContext(ctx, "tcp", address.Host)
		return err == nil && conn.Close() == nil
	})
}

func originHosts(origin *render.EtcdOrigin) []string {
	var hosts []string
	for _, peer := range origin.Peers {
		_, text, _ := strings.Cut(peer, "=")
		if address, err := url.Parse(text); err == nil {
			hosts = append(hosts, address.Hostname())
		}
	}
	return hosts
}
