package api

import (
	"context"
	"fmt"
	"time"

	"github.com/siderolabs/siderolink/api/events"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/resources"
)

const publishTimeout = 10 * time.Second

// EventSink sends the node's events to the sink that the config names.
func (s *Server) EventSink() reconcile.Controller {
	// place outlasts a connection, so that no event is sent twice.
	var place int
	return reconcile.Controller{
		Name:   "event-sink",
		Inputs: []resources.Ref{resources.Model},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			model := resources.Model.Get(p)
			if model == nil || model.EventSink == "" {
				return nil
			}
			_, err := p.Go(reconcile.Task{Name: "send", Key: model.EventSink, Work: func(ctx context.Context, working func()) error {
				return fmt.Errorf("send events to %s: %w", model.EventSink, s.events.sendTo(ctx, model.EventSink, &place, working))
			}})
			p.Unfinished(err)
			return nil
		},
	}
}

// sendTo returns only with an error. The protocol has no TLS.
func (h *history) sendTo(ctx context.Context, address string, place *int, sent func()) error {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()

	for {
		pending, grown, kept := h.from(*place)
		if !kept {
			*place++
			continue
		}
		for _, event := range pending {
			ctx, cancel := context.WithTimeout(ctx, publishTimeout)
			_, err := events.NewEventSinkServiceClient(conn).Publish(ctx, &events.EventRequest{Id: event.Id, Data: event.Data, ActorId: event.ActorId})
			if cancel(); err != nil {
				return err
			}
			*place++
			sent()
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
