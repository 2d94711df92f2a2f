package applylock_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/applylock"
)

func TestOneHolderUntilItsConnectionEnds(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	applylock.Register(server)
	go server.Serve(listener) //nolint:errcheck // It ends with the test.
	defer server.Stop()
	dial := func() *grpc.ClientConn {
		conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
		require.NoError(t, err)
		context.AfterFunc(t.Context(), func() { conn.Close() })
		return conn
	}

	first, second := dial(), dial()
	for range 2 {
		_, err = applylock.Hold(t.Context(), first, "first")
		require.NoError(t, err, "a holder may lock again")
	}
	_, err = applylock.Hold(t.Context(), second, "second")
	assert.Equal(t, codes.Aborted, status.Code(err))
	assert.ErrorContains(t, err, `by "first"`)

	require.NoError(t, first.Close())
	assert.EventuallyWithT(t, func(collect *assert.CollectT) {
		_, err := applylock.Hold(t.Context(), second, "second")
		assert.NoError(collect, err)
	}, time.Minute, time.Millisecond)
}
