package api

import (
	"context"
	"errors"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/host/images"
	"github.com/tholepin/thole/internal/host/pullfault"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/resources"
)

// Releases replaces Thole itself.
type Releases interface {
	// CheckIdle says why no upgrade can begin now, if none can.
	CheckIdle() error
	Upgrade(ctx context.Context, image string, atReboot bool) (actor string, err error)
	Rollback(ctx context.Context) error
}

func (s *Server) upgrade(ctx context.Context, image string, atReboot bool) (actor string, err error) {
	// This comes before the pull, because a trial or a change of the config may be restarting containerd.
	if err := s.node.Releases.CheckIdle(); err != nil {
		return "", status.Errorf(codes.FailedPrecondition, "upgrade Thole: %v", err)
	}
	if _, err := pullImage(ctx, common.ContainerdNamespace_NS_CRI, image, func(images.Progress) {}); err != nil {
		return "", releasePullError(err)
	}
	if actor, err = s.node.Releases.Upgrade(ctx, image, atReboot); err != nil {
		return "", status.Errorf(codes.FailedPrecondition, "upgrade Thole: %v", err)
	}
	return actor, nil
}

// releasePullError adds the remedy to an error of pullImage. It is never Unavailable, because clients
// repeat such a call, and a registry that cannot be reached would make it so.
func releasePullError(err error) error {
	cause := status.Convert(err).Message()
	if _, pulling := errors.AsType[*pullfault.Error](err); !pulling && status.Code(err) != codes.InvalidArgument {
		return status.Errorf(codes.FailedPrecondition, "ask containerd for the image: %s; see 'talosctl service containerd'", cause)
	}
	return status.Errorf(codes.FailedPrecondition, "%s; the image must be a release of Thole, such as %s, in a registry or in the node's bundle",
		cause, release.Image("VERSION"))
}

// Upgrade restarts only the agent. The request's other fields say how to replace an operating system.
func (m machineService) Upgrade(ctx context.Context, request *machine.UpgradeRequest) (*machine.UpgradeResponse, error) {
	actor, err := m.upgrade(ctx, request.GetImage(), false)
	return &machine.UpgradeResponse{Messages: []*machine.Upgrade{{Ack: "The new release is on trial", ActorId: actor}}}, err
}

func (m machineService) Rollback(ctx context.Context, _ *machine.RollbackRequest) (*machine.RollbackResponse, error) {
	if err := m.node.Releases.Rollback(ctx); err != nil {
		return nil, status.Errorf(codes.FailedPrecondition, "roll Thole back: %v", err)
	}
	return &machine.RollbackResponse{Messages: []*machine.Rollback{{}}}, nil
}

// lifecycleService implements the LifecycleService of Talos 1.13, whose clients drain and reboot
// the node themselves after an upgrade.
type lifecycleService struct {
	machine.UnimplementedLifecycleServiceServer
	*Server
}

func (l lifecycleService) Upgrade(request *machine.LifecycleServiceUpgradeRequest, stream machine.LifecycleService_UpgradeServer) error {
	if _, err := l.upgrade(stream.Context(), request.GetSource().GetImageName(), true); err != nil {
		return err
	}
	for _, progress := range []*machine.LifecycleServiceInstallProgress{
		{Response: &machine.LifecycleServiceInstallProgress_Message{Message: "the new release is tried at the agent's next start"}},
		{Response: &machine.LifecycleServiceInstallProgress_ExitCode{}},
	} {
		if err := stream.Send(&machine.LifecycleServiceUpgradeResponse{Progress: progress}); err != nil {
			return err
		}
	}
	return nil
}

// recordFailedUpgrade tells the client that waits for an upgrade that it was undone. After the
// agent's restart, talosctl 1.12 follows the events with no actor, and 1.14 those with its own.
func (h *history) recordFailedUpgrade(status *resources.ReleaseStatus) {
	if status == nil || status.FailedActor == "" {
		return
	}
	for _, actor := range []string{status.FailedActor, ""} {
		h.add(actor, &machine.SequenceEvent{Sequence: "upgrade", Action: machine.SequenceEvent_NOOP, Error: &common.Error{Code: common.Code_FATAL, Message: status.Failure}})
	}
}
