// Package api serves the Talos API (apid, in Talos's terms), and trustd, the service that signs
// workers' API certificates.
//
// A call passes through two gRPC servers. The gateway listens on the network, authorises the
// caller, and forwards the call undecoded to its target nodes. The local server, reachable only in
// memory, implements the methods. So local and forwarded calls take the same path, and every call
// is authorised in one place.
//
// Most methods read the state. Those that change the config, the node's lifecycle or its own etcd
// membership record a request, which controllers then carry out. The others that call etcd or
// containerd act directly.
package api

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"

	cosiapi "github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/state"
	cosiserver "github.com/cosi-project/runtime/pkg/state/protobuf/server"
	"github.com/siderolabs/talos/pkg/machinery/api/cluster"
	"github.com/siderolabs/talos/pkg/machinery/api/inspect"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/api/storage"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/tholepin/thole/internal/applylock"
	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/resources"
)

// Node is what the API needs of the rest of the agent.
type Node struct {
	State   state.State
	Runtime *cri.Client
	Log     *zap.Logger
	// MaintenanceFrom are the networks that may use maintenance mode, in which a node with no
	// config accepts its first one with no credentials. If it is empty, such a node does not
	// listen.
	MaintenanceFrom []netip.Prefix
	// Pool, if set, takes the place of maintenance mode.
	Pool Pool
	// Tag, if set, returns the Talos version that the node reports.
	Tag func() string

	Apply        func(context.Context, resources.ApplyRequest) (resources.ApplyResult, error)
	Etcd         Etcd
	Releases     Releases
	Begin        func(context.Context, resources.Lifecycle) (actor string, err error)
	Dependencies func() (*controller.DependencyGraph, error)
	// RefreshManifests, if set, runs before a client lists the Manifest resources.
	RefreshManifests func(context.Context, resources.Reader) error
}

// Server is the API of one node.
type Server struct {
	node   Node
	view   resources.View
	events *history

	local    *grpc.ClientConn
	peerPort int
	// address and trustdAddress are where the gateway and trustd listen.
	address, trustdAddress string
}

// machineService implements Talos's MachineService. Its methods are spread over this package's
// files by topic.
type machineService struct {
	machine.UnimplementedMachineServiceServer
	*Server
}

// beforeAccess authorises an access to the state, and brings up to date what it is about to read.
func (s *Server) beforeAccess(ctx context.Context, access state.Access) error {
	if err := s.guardResources(ctx, access); err != nil {
		return err
	}
	if access.Verb == state.List && access.ResourceType == k8s.ManifestType && s.node.RefreshManifests != nil {
		return s.node.RefreshManifests(ctx, s.view)
	}
	return nil
}

// New starts the local server, which stops with the context. The ports are opened by the
// controllers that Controllers returns.
func New(ctx context.Context, node Node) (*Server, error) {
	s := &Server{
		node: node, view: resources.View{Source: node.State}, events: newHistory(), peerPort: constants.ApidPort,
		address: fmt.Sprintf(":%d", constants.ApidPort), trustdAddress: fmt.Sprintf(":%d", constants.TrustdPort),
	}
	s.events.recordFailedUpgrade(resources.Release.Get(s.view))
	if err := s.events.follow(ctx, node.State); err != nil {
		return nil, err
	}

	local := grpc.NewServer(append(recoverPanics(node.Log), grpc.MaxRecvMsgSize(constants.GRPCMaxMessageSize))...)
	machine.RegisterMachineServiceServer(local, machineService{Server: s})
	machine.RegisterImageServiceServer(local, imageService{Server: s})
	machine.RegisterLifecycleServiceServer(local, lifecycleService{Server: s})
	cluster.RegisterClusterServiceServer(local, clusterService{Server: s})
	storage.RegisterStorageServiceServer(local, storageService{})
	inspect.RegisterInspectServiceServer(local, inspectService{Server: s})
	applylock.Register(local)
	cosiapi.RegisterStateServer(local, cosiserver.NewState(state.Filter(node.State, s.beforeAccess)))

	pipe := bufconn.Listen(64 << 10)
	go local.Serve(pipe) //nolint:errcheck // A pipe fails only when it is closed.
	var err error
	s.local, err = grpc.NewClient("passthrough:///local", append(forwarding(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return pipe.DialContext(ctx) }))...)
	if err != nil {
		return nil, fmt.Errorf("connect to the local API server: %w", err)
	}
	context.AfterFunc(ctx, func() {
		local.Stop()
		// Close the connection later: closing it now would end calls as Canceled, which clients
		// treat as success.
		time.AfterFunc(2*drainTime, func() { _ = s.local.Close() })
	})
	return s, nil
}
