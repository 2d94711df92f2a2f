package api

import (
	"context"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/resources"
)

func (m machineService) GenerateClientConfiguration(_ context.Context, request *machine.GenerateClientConfigurationRequest) (*machine.GenerateClientConfigurationResponse, error) {
	node := resources.ControlPlane(m.view)
	set, unknown := role.Parse(request.GetRoles())
	roles, lifetime := set.Strings(), request.GetCrtTtl().AsDuration()
	switch {
	case node == nil:
		return nil, status.Error(codes.FailedPrecondition, "only a control plane has the key to make a talosconfig with")
	case lifetime <= 0:
		return nil, status.Error(codes.InvalidArgument, "the certificate's lifetime must be positive")
	case len(roles) == 0 || len(unknown) > 0:
		return nil, status.Errorf(codes.InvalidArgument, "the roles %q are not one or more of %s", roles, strings.Join(role.All.Strings(), ", "))
	}

	ca, err := pki.ParseCA(node.Machine.CA)
	if err != nil {
		return nil, status.Errorf(codes.Internal, "read machine.ca: %v", err)
	}
	issued, err := ca.Issue(pki.Request{Organizations: roles, Client: true, Lifetime: lifetime}, time.Now())
	if err != nil {
		return nil, status.Error(codes.Internal, err.Error())
	}
	name := node.Cluster.Name
	if len(roles) == 1 {
		name = strings.TrimPrefix(roles[0], role.Prefix) + "@" + name
	}
	pair, cas := pki.Split(issued), pki.Bundle(node.Machine.AcceptedCAs)
	// The client adds the endpoints that it used.
	text, err := clientconfig.NewConfig(name, nil, cas, pair).Bytes()
	if err != nil {
		return nil, status.Errorf(codes.Internal, "encode the talosconfig: %v", err)
	}
	m.node.Log.Info("issued a talosconfig", zap.Strings("roles", roles), zap.Duration("lifetime", lifetime))
	return &machine.GenerateClientConfigurationResponse{Messages: []*machine.GenerateClientConfiguration{{Ca: cas, Crt: pair.Crt, Key: pair.Key, Talosconfig: text}}}, nil
}
