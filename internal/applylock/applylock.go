// Package applylock is the gRPC service by which one "thole apply" keeps others off a node.
//
// The lock is a stream: it is held while the call lasts, so a holder that is killed frees it at
// once. It needs neither Kubernetes nor etcd, which an apply may be creating or repairing. It
// binds only those who ask for it, and an agent that restarts has forgotten it.
package applylock

import (
	"context"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// The service and its one method. The request and the one reply both name the holder.
const (
	Service = "thole.ApplyLock"
	Method  = "/" + Service + "/Hold"
)

// The API's gateway routes a call by its descriptor. One method needs no generated code.
func init() {
	const text = ".google.protobuf.StringValue"
	file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{
		Name: new("thole/applylock.proto"), Package: new("thole"), Syntax: new("proto3"),
		Dependency: []string{wrapperspb.File_google_protobuf_wrappers_proto.Path()},
		Service: []*descriptorpb.ServiceDescriptorProto{{Name: new("ApplyLock"), Method: []*descriptorpb.MethodDescriptorProto{
			{Name: new("Hold"), InputType: new(text), OutputType: new(text), ServerStreaming: new(true)},
		}}},
	}, protoregistry.GlobalFiles)
	if err == nil {
		err = protoregistry.GlobalFiles.RegisterFile(file)
	}
	if err != nil {
		panic(err)
	}
}

type lock struct {
	mu     sync.Mutex
	holder string
	// calls counts the holder's streams: one that it has lost may not have ended here yet.
	calls int
}

// Register adds the service to a node's API.
func Register(server grpc.ServiceRegistrar) {
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: Service,
		Streams:     []grpc.StreamDesc{{StreamName: "Hold", ServerStreams: true, Handler: new(lock).hold}},
	}, nil)
}

func (l *lock) hold(_ any, stream grpc.ServerStream) error {
	var holder wrapperspb.StringValue
	if err := stream.RecvMsg(&holder); err != nil {
		return err
	}
	if other, taken := l.take(holder.GetValue()); !taken {
		return status.Errorf(codes.Aborted, "another apply is running, by %q", other)
	}
	defer l.release()
	if err := stream.SendMsg(&holder); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (l *lock) take(holder string) (current string, taken bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.calls > 0 && l.holder != holder {
		return l.holder, false
	}
	l.holder = holder
	l.calls++
	return holder, true
}

func (l *lock) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls--
}

// Hold takes a node's lock until the context ends. The error has the code Aborted if another
// holder has it. lost blocks until the lock is no longer held.
func Hold(ctx context.Context, node grpc.ClientConnInterface, holder string) (lost func(), err error) {
	stream, err := node.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, Method)
	if err != nil {
		return nil, err
	}
	// If sending fails, receiving returns the reason.
	_ = stream.SendMsg(wrapperspb.String(holder))
	_ = stream.CloseSend()
	var reply wrapperspb.StringValue
	return func() { _ = stream.RecvMsg(&reply) }, stream.RecvMsg(&reply)
}
