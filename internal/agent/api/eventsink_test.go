package api

import (
	"context"
	"net"
	"testing"

	"github.com/siderolabs/siderolink/api/events"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// flakySink refuses the second call that it gets.
type flakySink struct {
	events.UnimplementedEventSinkServiceServer
	calls  chan int
	actors chan string
}

func (s flakySink) Publish(_ context.Context, event *events.EventRequest) (*events.EventResponse, error) {
	if s.calls <- 0; len(s.calls) == 2 {
		return nil, status.Error(codes.Unavailable, "not now")
	}
	s.actors <- event.GetActorId() + " " + event.GetData().GetTypeUrl()
	return &events.EventResponse{}, nil
}

func TestEventSinkGetsEachEventOnce(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	sink, server := flakySink{calls: make(chan int, 10), actors: make(chan string, 10)}, grpc.NewServer()
	events.RegisterEventSinkServiceServer(server, sink)
	go server.Serve(listener) //nolint:errcheck // It is stopped below.
	defer server.Stop()

	h, position := newHistory(), 0
	h.add("first", &machine.TaskEvent{})
	h.add("second", &machine.TaskEvent{})
	require.ErrorContains(t, h.sendTo(t.Context(), listener.Addr().String(), &position, func() {}), "not now")

	go h.sendTo(t.Context(), listener.Addr().String(), &position, func() {}) //nolint:errcheck // It ends with the test.
	h.add("third", &machine.TaskEvent{})
	for _, want := range []string{"first", "second", "third"} {
		assert.Equal(t, want+" talos/runtime/machine.TaskEvent", <-sink.actors)
	}
}
