package api

import (
	"strconv"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/tholepin/thole/internal/resources"
)

// nextEvent returns the next event of a type, decoded as talosctl does.
func nextEvent[T proto.Message](t *testing.T, stream machine.MachineService_EventsClient) T {
	t.Helper()
	for {
		raw, err := stream.Recv()
		require.NoError(t, err)
		event, err := client.UnmarshalEvent(raw)
		require.NoError(t, err)
		if payload, ok := event.Payload.(T); ok {
			return payload
		}
	}
}

func openEvents(t *testing.T, client machine.MachineServiceClient, request *machine.EventsRequest) machine.MachineService_EventsClient {
	stream, err := client.Events(callContext(t), request)
	require.NoError(t, err)
	first, err := stream.Recv()
	require.NoError(t, err)
	require.Nil(t, first.Data)
	return stream
}

func TestChangesOfStateBecomeEvents(t *testing.T) {
	n := startControlPlane(t, Node{})
	stream := openEvents(t, n.as(role.Reader), &machine.EventsRequest{})

	status := resources.ServiceStatus{}.With(resources.Preparing, "first", time.Now())
	resources.ServiceStatuses.ID("kubelet").Put(n, status)
	resources.ServiceStatuses.ID("kubelet").Put(n, status.With(resources.Running, "second", time.Now()).With(resources.Finished, "third", time.Now()))
	var seen []string
	for len(seen) < 3 {
		if event := nextEvent[*machine.ServiceStateEvent](t, stream); event.Service == "kubelet" {
			seen = append(seen, event.Action.String()+" "+event.Message)
		}
	}
	assert.Equal(t, []string{"PREPARING first", "RUNNING second", "FINISHED third"}, seen)

	resources.MachineStatus.Put(n, runtime.MachineStatusSpec{Stage: runtime.MachineStageRunning, Status: runtime.MachineStatusStatus{Ready: true}})
	event := nextEvent[*machine.MachineStatusEvent](t, stream)
	assert.Equal(t, machine.MachineStatusEvent_RUNNING, event.Stage)
	assert.True(t, event.Status.Ready)
}

func TestEventsOfOneActor(t *testing.T) {
	n := startControlPlane(t, Node{})
	n.server.events.add("other", &machine.TaskEvent{Task: "not this"})
	n.server.events.add("mine", &machine.TaskEvent{Task: "past"})
	stream := openEvents(t, n.as(role.Reader), &machine.EventsRequest{TailEvents: -1, WithActorId: "mine"})
	n.server.events.add("", &machine.TaskEvent{Task: "nor this"})
	n.server.events.add("mine", &machine.TaskEvent{Task: "new"})
	assert.Equal(t, "past", nextEvent[*machine.TaskEvent](t, stream).Task)
	assert.Equal(t, "new", nextEvent[*machine.TaskEvent](t, stream).Task)
}

func TestHistoryIsBoundedAndTailed(t *testing.T) {
	const total = keptEvents + 10
	h := newHistory()
	for i := range total {
		h.add("", &machine.TaskEvent{Task: strconv.Itoa(i)})
	}
	_, _, kept := h.from(9)
	assert.False(t, kept)
	events, _, kept := h.from(10)
	require.True(t, kept)
	require.Len(t, events, keptEvents)

	for want, request := range map[int]*machine.EventsRequest{
		total: {}, 10: {TailEvents: -1}, total - 3: {TailEvents: 3}, 16: {TailId: events[5].Id},
	} {
		assert.Equal(t, want, h.start(request, time.Now()), request)
	}
	assert.Equal(t, 10, h.start(&machine.EventsRequest{TailEvents: 2 * total}, time.Now()))
	assert.Equal(t, 10, h.start(&machine.EventsRequest{TailSeconds: 3600}, time.Now()))
	assert.Equal(t, total, h.start(&machine.EventsRequest{TailSeconds: 3600}, time.Now().Add(2*time.Hour)))
}
