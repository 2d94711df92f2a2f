package api

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/rs/xid"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/tholepin/thole/internal/resources"
)

const keptEvents = 1000

// history is a bounded log of the node's recent events. Each reader keeps its own position, so a
// slow one blocks nothing and uses no extra memory.
type history struct {
	mu      sync.Mutex
	events  []*machine.Event
	dropped int
	// actor is the actor ID of the last reboot, shutdown or reset. Only recordChange uses it.
	actor string
	// grown is closed, and replaced, at each event.
	grown chan struct{}
}

func newHistory() *history { return &history{grown: make(chan struct{})} }

func (h *history) add(actor string, payload proto.Message) {
	data, err := proto.Marshal(payload)
	if err != nil {
		// Encoding fails if the event quotes a program's output that is not UTF-8.
		h.add(actor, &machine.TaskEvent{Task: fmt.Sprintf("an event was lost: encode %s: %v", proto.MessageName(payload), err), Action: machine.TaskEvent_STOP})
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events, &machine.Event{
		Id: xid.New().String(), ActorId: actor, Data: &anypb.Any{TypeUrl: "talos/runtime/" + string(proto.MessageName(payload)), Value: data},
	})
	if len(h.events) > keptEvents {
		h.events, h.dropped = h.events[1:], h.dropped+1
	}
	close(h.grown)
	h.grown = make(chan struct{})
}

// start returns the position of the first event that a request asks for.
func (h *history) start(request *machine.EventsRequest, now time.Time) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	first := -1
	switch tail := int(request.GetTailEvents()); {
	case tail < 0:
		first = 0
	case tail > 0:
		first = max(len(h.events)-tail, 0)
	case request.GetTailId() != "":
		first = slices.IndexFunc(h.events, func(event *machine.Event) bool { return event.Id > request.GetTailId() })
	case request.GetTailSeconds() > 0:
		first = slices.IndexFunc(h.events, func(event *machine.Event) bool {
			id, _ := xid.FromString(event.Id)
			return now.Sub(id.Time()) <= time.Duration(request.GetTailSeconds())*time.Second
		})
	}
	if first < 0 {
		first = len(h.events)
	}
	return h.dropped + first
}

// from returns the events from a position on, and a channel that is closed at the next event. kept
// is false if the position has been dropped.
func (h *history) from(position int) (events []*machine.Event, grown <-chan struct{}, kept bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if position < h.dropped {
		return nil, nil, false
	}
	return h.events[position-h.dropped:], h.grown, true
}

func (m machineService) Events(request *machine.EventsRequest, stream machine.MachineService_EventsServer) error {
	position := m.events.start(request, time.Now())
	// Clients wait for an empty first event, and discard it.
	if err := stream.Send(&machine.Event{}); err != nil {
		return err
	}
	for {
		events, grown, kept := m.events.from(position)
		if !kept {
			return status.Error(codes.ResourceExhausted, "this client read too slowly, and has missed events")
		}
		for _, event := range events {
			if actor := request.GetWithActorId(); actor == "" || actor == event.ActorId {
				if err := stream.Send(event); err != nil {
					return err
				}
			}
		}
		position += len(events)
		select {
		case <-grown:
		case <-stream.Context().Done():
			return nil
		}
	}
}

// follow turns changes of the state into events.
func (h *history) follow(ctx context.Context, st state.State) error {
	changes := make(chan state.Event)
	watching, stop := context.WithCancel(ctx)
	for _, kind := range []resources.Ref{resources.ServiceStatuses, resources.MachineStatus, resources.Intent, resources.ConfigEvents} {
		if err := st.WatchKind(watching, kind.Pointer(), changes); err != nil {
			stop()
			return fmt.Errorf("watch %s: %w", kind.Pointer().Type(), err)
		}
	}
	go func() {
		defer stop()
		for {
			select {
			case <-ctx.Done():
				return
			case change := <-changes:
				switch change.Type {
				case state.Created, state.Updated:
					h.recordChange(change)
				case state.Errored:
					// A watch that has fallen behind ends with an error, so start a new one.
					err := errors.Join(change.Error, h.follow(ctx, st))
					h.add("", &machine.TaskEvent{Task: "events were lost: " + err.Error(), Action: machine.TaskEvent_STOP})
					return
				}
			}
		}
	}()
	return nil
}

// configEvent converts a config event to the Talos event that is closest in meaning.
func configEvent(event resources.ConfigEvent) proto.Message {
	switch event.Outcome {
	case resources.ConfigRefused:
		return &machine.ConfigValidationErrorEvent{Error: event.Message}
	case resources.ChangeRejected:
		return &machine.ConfigLoadErrorEvent{Error: event.Message}
	case resources.ConfigAccepted, resources.ChangeStarted:
		return &machine.TaskEvent{Task: event.Message, Action: machine.TaskEvent_START}
	default:
		return &machine.TaskEvent{Task: event.Message, Action: machine.TaskEvent_STOP}
	}
}

func (h *history) recordChange(change state.Event) {
	if event := resources.SpecOf[resources.ConfigEvent](change.Resource); event != nil {
		h.add("", configEvent(*event))
	}

	if intent := resources.SpecOf[resources.Lifecycle](change.Resource); intent != nil {
		h.recordIntent(resources.SpecOf[resources.Lifecycle](change.Old), intent)
		h.actor = intent.Actor
	}

	if summary := resources.SpecOf[runtime.MachineStatusSpec](change.Resource); summary != nil {
		event := &machine.MachineStatusEvent{
			Stage: machine.MachineStatusEvent_MachineStage(summary.Stage), Status: &machine.MachineStatusEvent_MachineStatus{Ready: summary.Status.Ready},
		}
		for _, unmet := range summary.Status.UnmetConditions {
			event.Status.UnmetConditions = append(event.Status.UnmetConditions, &machine.MachineStatusEvent_MachineStatus_UnmetCondition{Name: unmet.Name, Reason: unmet.Reason})
		}
		// A client that waits for a shutdown or reset receives only events with that action's actor
		// ID, and must see what blocks the drain.
		var actor string
		if summary.Stage == runtime.MachineStageShuttingDown || summary.Stage == runtime.MachineStageResetting {
			actor = h.actor
		}
		h.add(actor, event)
	}

	if service := resources.SpecOf[resources.ServiceStatus](change.Resource); service != nil {
		added := service.Events
		if old := resources.SpecOf[resources.ServiceStatus](change.Old); old != nil && len(old.Events) > 0 {
			added = added[slices.Index(added, old.Events[len(old.Events)-1])+1:]
		}
		for _, event := range added {
			h.add("", &machine.ServiceStateEvent{
				Service: change.Resource.Metadata().ID(), Message: event.Message, Health: serviceHealth(service),
				Action: machine.ServiceStateEvent_Action(machine.ServiceStateEvent_Action_value[strings.ToUpper(string(event.State))]),
			})
		}
	}
}
