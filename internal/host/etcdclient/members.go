package etcdclient

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// requestTimeout is long enough for etcd to elect a leader.
const requestTimeout = 4 * time.Second

// The errors of QuorumMembers and QuorumMembersOf.
var (
	ErrNoAnswer = errors.New("no member of etcd answers")
	ErrNoQuorum = errors.New("etcd has no quorum")
)

// MemberList is a member list that a quorum agrees on, with the ID of its cluster.
type MemberList struct {
	Cluster uint64
	Members []*etcdserverpb.Member
	// Host is the host that answered.
	Host string
}

// QuorumMembers asks all hosts at once for a linearizable member list, and returns the first.
func QuorumMembers(ctx context.Context, ca *x509.PEMEncodedCertificateAndKey, hosts []string) (MemberList, error) {
	return QuorumMembersOf(ctx, ca, 0, hosts)
}

// QuorumMembersOf is QuorumMembers, but ignores members of any cluster other than the one with the
// given ID, unless that is 0.
func QuorumMembersOf(ctx context.Context, ca *x509.PEMEncodedCertificateAndKey, cluster uint64, hosts []string) (MemberList, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	answers, failures := make(chan MemberList, len(hosts)), make(chan error, len(hosts))
	for _, host := range hosts {
		go func() {
			failure := ErrNoAnswer
			if With(ctx, ca, host, func(ctx context.Context, client *clientv3.Client) error {
				failure = fmt.Errorf("%w, as seen from %s", ErrNoQuorum, host)
				list, err := client.MemberList(ctx)
				if err != nil {
					return err
				}
				if cluster != 0 && list.Header.ClusterId != cluster {
					failure = ErrNoAnswer
					return failure
				}
				answers <- MemberList{Cluster: list.Header.ClusterId, Members: list.Members, Host: host}
				return nil
			}) != nil {
				failures <- failure
			}
		}()
	}
	worst := ErrNoAnswer
	for range hosts {
		select {
		case list := <-answers:
			return list, nil
		case failure := <-failures:
			if errors.Is(worst, ErrNoAnswer) {
				worst = failure
			}
		}
	}
	return MemberList{}, worst
}

// QuorumMembersFromEach returns the answer of every host that has a quorum, in the order of the hosts.
func QuorumMembersFromEach(ctx context.Context, ca *x509.PEMEncodedCertificateAndKey, hosts []string) []MemberList {
	lists := make([]MemberList, len(hosts))
	var group sync.WaitGroup
	for i, host := range hosts {
		group.Go(func() { lists[i], _ = QuorumMembers(ctx, ca, []string{host}) })
	}
	group.Wait()
	return slices.DeleteFunc(lists, func(list MemberList) bool { return list.Host == "" })
}

// StatusOf asks the member on a host about itself.
func StatusOf(ctx context.Context, ca *x509.PEMEncodedCertificateAndKey, host string) (status *etcdserverpb.StatusResponse, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err = With(ctx, ca, host, func(ctx context.Context, client *clientv3.Client) (err error) {
		status, err = Status(ctx, client)
		return err
	})
	return status, err
}

// Alive reports whether one of the hosts is up, even if its etcd is not: a refused
// connection counts as up.
func Alive(ctx context.Context, hosts []string) bool {
	for _, host := range hosts {
		conn, err := (&net.Dialer{Timeout: requestTimeout}).DialContext(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(constants.EtcdPeerPort)))
		if err == nil {
			_ = conn.Close()
		}
		if err == nil || errors.Is(err, syscall.ECONNREFUSED) {
			return true
		}
	}
	return false
}
