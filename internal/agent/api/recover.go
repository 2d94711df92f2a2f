package api

import (
	"context"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// recoverPanics keeps a bug in one method from ending the agent.
func recoverPanics(log *zap.Logger) []grpc.ServerOption {
	guard := func(method string, err *error) {
		if cause := recover(); cause != nil {
			log.Error("a method panicked", zap.String("method", method), zap.Any("cause", cause), zap.Stack("stack"))
			*err = status.Errorf(codes.Internal, "%s hit a bug; see 'talosctl logs machined'", method)
		}
	}
	return []grpc.ServerOption{
		grpc.UnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (_ any, err error) {
			defer guard(info.FullMethod, &err)
			return handle(ctx, request)
		}),
		grpc.StreamInterceptor(func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) (err error) {
			defer guard(info.FullMethod, &err)
			return handle(server, stream)
		}),
	}
}
