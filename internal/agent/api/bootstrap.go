package api

import (
	"context"
	"errors"
	"io"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/host/etcddata"
	"github.com/tholepin/thole/internal/host/etcdpeer"
	"github.com/tholepin/thole/internal/resources"
)

// Etcd handles requests that change etcd's membership.
type Etcd interface {
	Bootstrap(context.Context, resources.Reader) error
	// Receive stores the snapshot from which Recover then creates a cluster.
	Receive(snapshot io.Reader) error
	Recover(ctx context.Context, r resources.Reader, skipHash bool) error
	// Announced answers another control plane that is about to bootstrap a cluster, or already has
	// one.
	Announced(resources.Reader, etcdpeer.Announcement) (etcdpeer.Answer, error)

	CanLeave(context.Context, resources.Reader) error
	Leave(context.Context, resources.Reader) error
	RemoveMember(ctx context.Context, r resources.Reader, id uint64) error
	ForfeitLeadership(context.Context, resources.Reader) (successor string, err error)
}

// etcdError converts an error to the gRPC status that Talos's clients expect.
func etcdError(action string, err error) error {
	code := codes.FailedPrecondition
	switch {
	case err == nil:
		return nil
	case errors.Is(err, resources.ErrBootstrapped):
		code = codes.AlreadyExists
	case errors.Is(err, resources.ErrNoMember):
		code = codes.NotFound
	case errors.Is(err, etcddata.ErrDamaged):
		code = codes.InvalidArgument
	}
	return status.Errorf(code, "%s: %v", action, err)
}

// bootstrapError is etcdError for a bootstrap, which Terraform retries until its timeout on any code
// but InvalidArgument. A second bootstrap stays AlreadyExists, which Cluster API takes for success.
func bootstrapError(action string, err error) error {
	if _, permanent := errors.AsType[resources.PermanentError](err); permanent {
		return status.Errorf(codes.InvalidArgument, "%s: %v", action, err)
	}
	return etcdError(action, err)
}

func (m machineService) Bootstrap(ctx context.Context, request *machine.BootstrapRequest) (*machine.BootstrapResponse, error) {
	response := &machine.BootstrapResponse{Messages: []*machine.Bootstrap{{}}}
	if request.GetRecoverEtcd() {
		return response, bootstrapError("recover etcd", m.node.Etcd.Recover(ctx, m.view, request.GetRecoverSkipHashCheck()))
	}
	return response, bootstrapError("bootstrap", m.node.Etcd.Bootstrap(ctx, m.view))
}

// etcdAnnounced serves etcdpeer.Method in the gateway itself, because that call is never forwarded.
func (s *Server) etcdAnnounced(ctx context.Context, announcement etcdpeer.Announcement) (etcdpeer.Answer, error) {
	if _, err := s.authenticate(ctx, etcdpeer.Method); err != nil {
		return etcdpeer.Answer{}, err
	}
	answer, err := s.node.Etcd.Announced(s.view, announcement)
	return answer, etcdError("record another control plane's announcement", err)
}

func (m machineService) EtcdRecover(stream machine.MachineService_EtcdRecoverServer) error {
	if _, err := m.controlPlane("etcd"); err != nil {
		return err
	}
	if err := m.node.Etcd.Receive(&dataReader{receive: stream.Recv}); err != nil {
		return etcdError("receive the snapshot", err)
	}
	return stream.SendAndClose(&machine.EtcdRecoverResponse{Messages: []*machine.EtcdRecover{{}}})
}

// dataReader is an io.Reader over a client's stream.
type dataReader struct {
	receive func() (*common.Data, error)
	unread  []byte
}

func (r *dataReader) Read(into []byte) (int, error) {
	for len(r.unread) == 0 {
		data, err := r.receive()
		if err != nil {
			return 0, err
		}
		r.unread = data.GetBytes()
	}
	n := copy(into, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (m machineService) EtcdLeaveCluster(ctx context.Context, _ *machine.EtcdLeaveClusterRequest) (*machine.EtcdLeaveClusterResponse, error) {
	if _, err := m.controlPlane("etcd"); err != nil {
		return nil, err
	}
	return &machine.EtcdLeaveClusterResponse{Messages: []*machine.EtcdLeaveCluster{{}}}, etcdError("leave etcd", m.node.Etcd.Leave(ctx, m.view))
}

func (m machineService) EtcdRemoveMemberByID(ctx context.Context, request *machine.EtcdRemoveMemberByIDRequest) (*machine.EtcdRemoveMemberByIDResponse, error) {
	if _, err := m.controlPlane("etcd"); err != nil {
		return nil, err
	}
	return &machine.EtcdRemoveMemberByIDResponse{Messages: []*machine.EtcdRemoveMemberByID{{}}},
		etcdError("remove the member", m.node.Etcd.RemoveMember(ctx, m.view, request.GetMemberId()))
}

func (m machineService) EtcdForfeitLeadership(ctx context.Context, _ *machine.EtcdForfeitLeadershipRequest) (*machine.EtcdForfeitLeadershipResponse, error) {
	if _, err := m.controlPlane("etcd"); err != nil {
		return nil, err
	}
	successor, err := m.node.Etcd.ForfeitLeadership(ctx, m.view)
	return &machine.EtcdForfeitLeadershipResponse{Messages: []*machine.EtcdForfeitLeadership{{Member: successor}}}, etcdError("hand over etcd's leadership", err)
}
