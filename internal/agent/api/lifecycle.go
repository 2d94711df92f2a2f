package api

import (
	"context"

	"github.com/google/uuid"
	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

func (s *Server) begin(ctx context.Context, intent resources.Lifecycle) (string, error) {
	actor, err := s.node.Begin(ctx, intent)
	if err != nil {
		return "", status.Errorf(codes.FailedPrecondition, "%s: %v", intent.Action, err)
	}
	return actor, nil
}

func (m machineService) Reboot(ctx context.Context, request *machine.RebootRequest) (*machine.RebootResponse, error) {
	actor, err := m.begin(ctx, resources.Lifecycle{Action: resources.Reboot, Powercycle: request.GetMode() == machine.RebootRequest_POWERCYCLE})
	return &machine.RebootResponse{Messages: []*machine.Reboot{{ActorId: actor}}}, err
}

func (m machineService) Shutdown(ctx context.Context, request *machine.ShutdownRequest) (*machine.ShutdownResponse, error) {
	actor, err := m.begin(ctx, resources.Lifecycle{Action: resources.Shutdown, Graceful: !request.GetForce()})
	return &machine.ShutdownResponse{Messages: []*machine.Shutdown{{ActorId: actor}}}, err
}

func (m machineService) Reset(ctx context.Context, request *machine.ResetRequest) (*machine.ResetResponse, error) {
	if len(request.GetUserDisksToWipe()) > 0 || request.GetMode() == machine.ResetRequest_USER_DISKS {
		return nil, status.Error(codes.InvalidArgument, "Thole wipes no disks; wipe them on the host")
	}
	labels := map[string]bool{}
	for _, partition := range request.GetSystemPartitionsToWipe() {
		if label := partition.GetLabel(); label != constants.StatePartitionLabel && label != constants.EphemeralPartitionLabel {
			return nil, status.Errorf(codes.InvalidArgument, "this node has no %s; a reset removes EPHEMERAL, or that and STATE", label)
		}
		labels[partition.GetLabel()] = true
	}
	if labels[constants.StatePartitionLabel] && !labels[constants.EphemeralPartitionLabel] {
		return nil, status.Error(codes.InvalidArgument, "the node's data is of no use without its STATE; remove EPHEMERAL too")
	}

	actor, err := m.begin(ctx, resources.Lifecycle{
		Action: resources.Reset, Graceful: request.GetGraceful(), KeepConfig: len(labels) > 0 && !labels[constants.StatePartitionLabel],
		Purge: fromPool(ctx),
	})
	return &machine.ResetResponse{Messages: []*machine.Reset{{ActorId: actor}}}, err
}

func (m machineService) ServiceRestart(ctx context.Context, request *machine.ServiceRestartRequest) (*machine.ServiceRestartResponse, error) {
	id := serviceLogs[request.GetId()]
	if id != render.KubeletService && id != render.ContainerdService && id != render.KubePrismService {
		return nil, status.Errorf(codes.InvalidArgument, "service %q cannot be restarted through the API; kubelet, containerd and kubeprism can", request.GetId())
	}
	restart := resources.RestartRequests.ID(id).New(resources.RestartRequest{ID: uuid.NewString(), Reason: "a restart was asked for"})
	if err := resources.Replace(ctx, m.node.State, restart); err != nil {
		return nil, status.Errorf(codes.Aborted, "ask for the restart: %v", err)
	}
	return &machine.ServiceRestartResponse{Messages: []*machine.ServiceRestart{{Resp: "Service \"" + request.GetId() + "\" is restarting"}}}, nil
}

// recordIntent turns the progress of a reboot, shutdown or reset into the events that talosctl
// follows.
func (h *history) recordIntent(old, intent *resources.Lifecycle) {
	switch {
	case intent.Failure != "":
		h.add(intent.Actor, &machine.SequenceEvent{
			Sequence: string(intent.Action), Action: machine.SequenceEvent_NOOP, Error: &common.Error{Code: common.Code_FATAL, Message: intent.Failure},
		})
		return
	case old == nil || old.Actor != intent.Actor:
		h.add(intent.Actor, &machine.SequenceEvent{Sequence: string(intent.Action), Action: machine.SequenceEvent_START})
	default:
		h.add(intent.Actor, &machine.TaskEvent{Task: old.Step, Action: machine.TaskEvent_STOP})
	}
	h.add(intent.Actor, &machine.TaskEvent{Task: intent.Step, Action: machine.TaskEvent_START})
}
