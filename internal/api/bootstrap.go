package api

import (
	"context"
	"errors"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/resources"
)

// Etcd records requests about this node's membership.
type Etcd interface {
	Bootstrap(context.Context, resources.Reader) error
}

func (m machineService) Bootstrap(ctx context.Context, request *machine.BootstrapRequest) (*machine.BootstrapResponse, error) {
	if request.GetRecoverEtcd() {
		return nil, status.Error(codes.Unimplemented, "recovery from a snapshot is not supported")
	}
	switch err := m.node.Etcd.Bootstrap(ctx, m.view); {
	case errors.Is(err, resources.ErrBootstrapped):
		return nil, status.Error(codes.AlreadyExists, err.Error())
	case err != nil:
		return nil, status.Errorf(codes.FailedPrecondition, "bootstrap: %v", err)
	}
	return &machine.BootstrapResponse{Messages: []*machine.Bootstrap{{}}}, nil
}
