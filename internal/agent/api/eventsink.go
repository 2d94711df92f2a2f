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
	// position is kept across connections, so that no event is sent twice.
	var position int
	return reconcile.Controller{
		Name:   "event-sink",
		Inputs: []resources.Ref{resources.Model},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			model := resources.Model.Get(p)
			if model == nil || model.EventSink == "" {
				return nil
			}
			_, err := p.Go(reconcile.Task{Name: "send", Key: model.EventSink, Work: func(ctx context.Context, working func()) error {
				return fmt.Errorf("send events to %s: %w", model.EventSink, s.events.sendTo(ctx, model.EventSink, &position, working))
			}})
			p.Unfinished(err)
			return nil
		},
	}
}

// sendTo sends events from position on, until an error. Talos's event sink protocol has no TLS.
func (h *history) sendTo(ctx context.Context, address string, position *int, sent func()) error {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()

	for {
		pending, grown, kept := h.from(*position)
		if !kept {
			*position++
			continue
		}
		for _, event := range pending {
			ctx, cancel := context.WithTimeout(ctx, publishTimeout)
			_, err := events.NewEventSinkServiceClient(conn).Publish(ctx, &events.EventRequest{Id: event.Id, Data: event.Data, ActorId: event.ActorId})
			if cancel(); err != nil {
				return err
			}
			*position++
			sent()
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
