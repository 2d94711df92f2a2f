package api

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tholepin/thole/internal/host/etcdpeer"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/resources"
)

// echoingEtcd answers an announcement with its hosts.
type echoingEtcd struct{ Etcd }

func (echoingEtcd) Announced(_ resources.Reader, announcement etcdpeer.Announcement) (etcdpeer.Answer, error) {
	return etcdpeer.Answer{Candidate: true, Peers: announcement.Hosts}, nil
}

// refusingEtcd fails a bootstrap and a recovery with one error.
type refusingEtcd struct {
	Etcd
	err error
}

func (e refusingEtcd) Bootstrap(context.Context, resources.Reader) error     { return e.err }
func (e refusingEtcd) Recover(context.Context, resources.Reader, bool) error { return e.err }

func TestOnlyABootstrapThatCanNeverWorkIsAnInvalidArgument(t *testing.T) {
	for want, cause := range map[codes.Code]error{
		codes.InvalidArgument:    fmt.Errorf("wrapped: %w", resources.PermanentError("this node has left etcd")),
		codes.AlreadyExists:      resources.ErrBootstrapped,
		codes.FailedPrecondition: errors.New("this host has no address for etcd"),
	} {
		client := startControlPlane(t, Node{Etcd: refusingEtcd{err: cause}}).as(role.Admin)
		for _, request := range []*machine.BootstrapRequest{{}, {RecoverEtcd: true}} {
			_, err := client.Bootstrap(callContext(t), request)
			assertCode(t, want, err, request)
			assert.ErrorContains(t, err, cause.Error())
		}
	}
}

func TestOnlyControlPlanesAndAdministratorsAnnounceThemselves(t *testing.T) {
	n := startControlPlane(t, Node{Etcd: echoingEtcd{}})
	for who, want := range map[role.Role]codes.Code{
		role.Impersonator: codes.OK, role.Admin: codes.OK,
		role.Operator: codes.PermissionDenied, role.Reader: codes.PermissionDenied, role.EtcdBackup: codes.PermissionDenied,
	} {
		certificate := clientCertificate(t, who)
		pair, err := tls.X509KeyPair(certificate, certificate)
		require.NoError(t, err)
		security := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: pki.Pool(clusterCA(t).Crt)}
		answer, err := etcdpeer.Announce(t.Context(), security, n.server.address, etcdpeer.Announcement{Hosts: []string{"192.0.2.2"}})
		if assertCode(t, want, err, who); err == nil {
			assert.Equal(t, etcdpeer.Answer{Candidate: true, Peers: []string{"192.0.2.2"}}, answer)
		}
	}
}
