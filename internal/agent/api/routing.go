package api

import (
	"context"
	"crypto/tls"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/grpc-proxy/proxy"
	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"k8s.io/apimachinery/pkg/util/validation"

	// Their methods are routed even though this node does not have them.
	_ "github.com/siderolabs/talos/pkg/machinery/api/time"

	"github.com/tholepin/thole/internal/applylock"
	"github.com/tholepin/thole/internal/resources"
)

const (
	handshakeTimeout = 10 * time.Second
	forwardedKey     = "proxyfrom"
)

var routedServices = []string{
	"machine.MachineService", "machine.ImageService", "cluster.ClusterService", "inspect.InspectService", "storage.StorageService", "time.TimeService",
	"machine.LifecycleService", "cosi.resource.State", applylock.Service,
}

// methodDescriptor returns a method's protobuf descriptor, or nil if no routed service has the
// method.
func methodDescriptor(method string) protoreflect.MethodDescriptor {
	service, name, _ := strings.Cut(strings.TrimPrefix(method, "/"), "/")
	if !slices.Contains(routedServices, service) {
		return nil
	}
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service + "." + name))
	descriptor, _ := found.(protoreflect.MethodDescriptor)
	return descriptor
}

// newGateway returns the network-facing server, which authorises each call with admit and then
// routes it.
func (s *Server) newGateway(security *tls.Config, admit func(context.Context, string) (caller, error)) *grpc.Server {
	director := func(ctx context.Context, method string) (proxy.Mode, []proxy.Backend, error) {
		who, err := admit(ctx, method)
		// Answer Unimplemented for an unknown method whatever the role, because clients then fall
		// back on an older method.
		if methodDescriptor(method) == nil && status.Code(err) != codes.Unauthenticated {
			err = status.Errorf(codes.Unimplemented, "this node has no method %s", method)
		}
		if err != nil {
			return proxy.One2One, nil, err
		}
		return s.route(ctx, method, who)
	}
	return grpc.NewServer(append(recoverPanics(s.node.Log),
		grpc.Creds(credentials.NewTLS(security)),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.MaxRecvMsgSize(constants.GRPCMaxMessageSize),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.ForceServerCodecV2(proxy.Codec()),
		grpc.UnknownServiceHandler(proxy.TransparentHandler(director,
			proxy.WithStreamedDetector(func(method string) bool { return methodDescriptor(method).IsStreamingServer() }))),
	)...)
}

// route picks the targets of a call from its metadata.
func (s *Server) route(ctx context.Context, method string, who caller) (proxy.Mode, []proxy.Backend, error) {
	incoming, _ := metadata.FromIncomingContext(ctx)
	one, many := incoming.Get("node"), incoming.Get("nodes")
	switch {
	case who.anonymous || len(incoming.Get(forwardedKey)) > 0 || len(one)+len(many) == 0:
		return proxy.One2One, []proxy.Backend{target{server: s, caller: who, local: true}}, nil
	case len(many) > 0 && slices.ContainsFunc([]string{statePrefix, imagePrefix, lifecyclePrefix}, func(prefix string) bool { return strings.HasPrefix(method, prefix) }):
		// The replies of these services have no field for the name of the node that sent them.
		return proxy.One2One, nil, status.Errorf(codes.InvalidArgument, "%s goes to one node at a time; use 'node', not 'nodes'", method)
	case len(many) > 0:
		targets, err := s.targets(many, who)
		return proxy.One2Many, targets, err
	case len(one) > 1:
		return proxy.One2One, nil, status.Error(codes.InvalidArgument, "'node' takes one value; use 'nodes' for several")
	default:
		targets, err := s.targets(one, who)
		return proxy.One2One, targets, err
	}
}

func (s *Server) targets(names []string, who caller) ([]proxy.Backend, error) {
	node := resources.Node(s.view)
	if node == nil {
		return nil, status.Error(codes.Unavailable, "this node has no config")
	}
	own := append(node.Names(), "localhost", "127.0.0.1", "::1")

	var targets []proxy.Backend
	for _, name := range names {
		host := strings.ToLower(name)
		if addr, err := netip.ParseAddr(strings.Trim(name, "[]")); err == nil {
			host = addr.Unmap().String()
		} else if len(validation.IsDNS1123Subdomain(strings.TrimSuffix(host, "."))) > 0 {
			return nil, status.Errorf(codes.InvalidArgument, "invalid target %q: give an IP address or a DNS name, with no port", name)
		}
		// A worker behind NAT knows its public address only because it was told.
		local := slices.Contains(own, host) || host == node.Host.PublicAddress || node.ControlPlane == nil && slices.Contains(node.Machine.CertSANs, host)
		if !local && node.ControlPlane == nil {
			return nil, status.Errorf(codes.PermissionDenied, "a worker cannot forward a call to %s; use a control plane as the endpoint", name)
		}
		targets = append(targets, target{server: s, caller: who, name: name, host: host, local: local})
	}
	return targets, nil
}

// target is one node that a call goes to.
type target struct {
	server *Server
	caller caller
	// name is the target as the client spelled it, which is how the client matches the reply.
	name, host string
	local      bool
}

func (t target) String() string { return t.name }

// GetConnection returns the connection to the target. It forwards none of the client's metadata,
// only what the gateway has verified.
func (t target) GetConnection(ctx context.Context, method string) (context.Context, *grpc.ClientConn, error) {
	outgoing := metadata.MD{constants.APIAuthzRoleMetadataKey: t.caller.roles.Strings()}
	if t.caller.anonymous {
		outgoing.Set(anonymousKey, "true")
	}
	if t.caller.pool {
		outgoing.Set(poolKey, "true")
	}
	if method == machinePrefix+"ApplyConfiguration" {
		// Pass on who sent the config, so that the target can refuse one that would lock them out.
		outgoing.Set(hopsKey, slices.Concat(t.caller.earlierHops, []string{encodeHop(t.caller.sender)})...)
	}
	if t.local {
		return metadata.NewOutgoingContext(ctx, outgoing), t.server.local, nil
	}
	outgoing.Set(forwardedKey, resources.HostFacts.Get(t.server.view).Hostname)
	conn, err := t.server.connectPeer(ctx, t.host)
	return metadata.NewOutgoingContext(ctx, outgoing), conn, err
}

// AppendInfo names the target in each message of a reply. Every message has its
// metadata as field 1, and protobuf merges a field that is given twice.
func (t target) AppendInfo(streaming bool, reply []byte) ([]byte, error) {
	stamp, err := proto.Marshal(&common.Empty{Metadata: &common.Metadata{Hostname: t.name}})
	if streaming || err != nil {
		return slices.Concat(reply, stamp), err
	}

	// A unary reply is a list of such messages, as its own field 1.
	var stamped []byte
	for len(reply) > 0 {
		number, kind, size := protowire.ConsumeField(reply)
		if size < 0 {
			return nil, protowire.ParseError(size)
		}
		field := reply[:size]
		if number == 1 && kind == protowire.BytesType {
			message, _ := protowire.ConsumeBytes(field[protowire.SizeTag(1):])
			field = protowire.AppendBytes(protowire.AppendTag(nil, 1, protowire.BytesType), slices.Concat(message, stamp))
		}
		stamped, reply = append(stamped, field...), reply[size:]
	}
	return stamped, nil
}

// BuildError turns one target's failure into a message, so that the others' answers arrive.
func (t target) BuildError(streaming bool, failure error) ([]byte, error) {
	message := &common.Empty{Metadata: &common.Metadata{Hostname: t.name, Error: failure.Error(), Status: status.Convert(failure).Proto()}}
	if streaming {
		return proto.Marshal(message)
	}
	return proto.Marshal(&common.EmptyResponse{Messages: []*common.Empty{message}})
}
