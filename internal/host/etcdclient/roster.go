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

// askTimeout is long enough for an election.
const askTimeout = 4 * time.Second

// Why there is no Roster.
var (
	ErrNoAnswer = errors.New("no member of etcd answers")
	ErrNoQuorum = errors.New("etcd has no quorum")
)

// Roster is the members that a quorum agrees on.
type Roster struct {
	Cluster uint64
	Members []*etcdserverpb.Member
	// Host is the one that told.
	Host string
}

// Agreed asks all hosts at once, and returns the first answer that a quorum backs.
func Agreed(ctx context.Context, ca *x509.PEMEncodedCertificateAndKey, hosts []string) (Roster, error) {
	return AgreedIn(ctx, ca, 0, hosts)
}

// AgreedIn is Agreed, but hears only members of the cluster with the given ID, unless that is 0.
func AgreedIn(ctx context.Context, ca *x509.PEMEncodedCertificateAndKey, cluster uint64, hosts []string) (Roster, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	answers, failures := make(chan Roster, len(hosts)), make(chan error, len(hosts))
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
				answers <- Roster{Cluster: list.Header.ClusterId, Members: list.Members, Host: host}
				return nil
			}) != nil {
				failures <- failure
			}
		}()
	}
	worst := ErrNoAnswer
	for range hosts {
		select {
		case roster := <-answers:
			return roster, nil
		case failure := <-failures:
			if errors.Is(worst, ErrNoAnswer) {
				worst = failure
			}
		}
	}
	return Roster{}, worst
}

// AgreedByEach returns the answer of every host that has a quorum, in the order of the hosts.
func AgreedByEach(ctx context.Context, ca *x509.PEMEncodedCertificateAndKey, hosts []string) []Roster {
	rosters := make([]Roster, len(hosts))
	var group sync.WaitGroup
	for i, host := range hosts {
		group.Go(func() { rosters[i], _ = Agreed(ctx, ca, []string{host}) })
	}
	group.Wait()
	return slices.DeleteFunc(rosters, func(roster Roster) bool { return roster.Host == "" })
}

// StatusOf asks the member on a host about itself.
func StatusOf(ctx context.Context, ca *x509.PEMEncodedCertificateAndKey, host string) (status *etcdserverpb.StatusResponse, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	err = With(ctx, ca, host, func(ctx context.Context, client *clientv3.Client) (err error) {
		status, err = Status(ctx, client)
		return err
	})
	return status, err
}

// Alive reports whether one of the hosts is up, even if its etcd is not: to refuse
// a connection is an answer too.
func Alive(ctx context.Context, hosts []string) bool {
	for _, host := range hosts {
		conn, err := (&net.Dialer{Timeout: askTimeout}).DialContext(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(constants.EtcdPeerPort)))
		if err == nil {
			_ = conn.Close()
		}
		if err == nil || errors.Is(err, syscall.ECONNREFUSED) {
			return true
		}
	}
	return false
}
