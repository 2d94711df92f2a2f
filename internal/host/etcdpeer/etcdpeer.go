// Package etcdpeer is the gRPC call by which the agents of control planes announce
// themselves to each other, so that they do not bootstrap two etcd clusters, or both
// notice if they have.
//
// It is served by the Talos API, to administrators only, because etcd does not run yet
// when it is needed. Its messages are JSON in a protobuf BytesValue.
package etcdpeer

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const (
	serviceName, methodName = "thole.EtcdPeer", "Announce"
	// Method is the full name of the call.
	Method = "/" + serviceName + "/" + methodName

	timeout = 2 * time.Second
)

// Announcement is the request: the calling control plane's identity and addresses.
type Announcement struct {
	// Agent identifies the calling agent, so that it can recognize a call to itself under
	// another name.
	Agent string `json:"agent"`
	// Hosts are the caller's addresses.
	Hosts []string `json:"hosts"`
}

// Answer is the state of the control plane that was called.
type Answer struct {
	// Candidate is true while it asks the others whether it may start a new etcd cluster.
	Candidate bool `json:"candidate,omitempty"`
	// Founder is true from its decision to start a new cluster until its etcd answers.
	Founder bool `json:"founder,omitempty"`
	// Member is set while it is in a cluster, whether or not its etcd runs.
	Member bool `json:"member,omitempty"`
	// Peers are the other control planes that it knows of.
	Peers []string `json:"peers,omitempty"`
}

// Register adds the call to a server. The handler must authorise the caller.
func Register(server grpc.ServiceRegistrar, handle func(context.Context, Announcement) (Answer, error)) {
	server.RegisterService(&grpc.ServiceDesc{ServiceName: serviceName, Methods: []grpc.MethodDesc{{
		MethodName: methodName,
		Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			var request wrapperspb.BytesValue
			if err := decode(&request); err != nil {
				return nil, err
			}
			serve := func(ctx context.Context, _ any) (any, error) {
				var announcement Announcement
				if err := json.Unmarshal(request.GetValue(), &announcement); err != nil {
					return nil, status.Errorf(codes.InvalidArgument, "read the announcement: %v", err)
				}
				answer, err := handle(ctx, announcement)
				if err != nil {
					return nil, err
				}
				text, err := json.Marshal(answer)
				return wrapperspb.Bytes(text), err
			}
			if intercept == nil {
				return serve(ctx, &request)
			}
			return intercept(ctx, &request, &grpc.UnaryServerInfo{FullMethod: Method}, serve)
		},
	}}}, nil)
}

// Announce makes the call to the Talos API at an address, with the certificate that a
// control plane forwards calls with.
func Announce(ctx context.Context, security *tls.Config, address string, announcement Announcement) (Answer, error) {
	var answer Answer
	text, err := json.Marshal(announcement)
	if err != nil {
		return answer, err
	}
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithNoProxy(), grpc.WithTransportCredentials(credentials.NewTLS(security)))
	if err != nil {
		return answer, fmt.Errorf("connect to %s: %w", address, err)
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(metadata.NewOutgoingContext(ctx, metadata.Pairs(constants.APIAuthzRoleMetadataKey, string(role.Admin))), timeout)
	defer cancel()
	var reply wrapperspb.BytesValue
	if err := conn.Invoke(ctx, Method, wrapperspb.Bytes(text), &reply); err != nil {
		return answer, fmt.Errorf("announce this node to %s: %w", address, err)
	}
	err = json.Unmarshal(reply.GetValue(), &answer)
	return answer, err
}
