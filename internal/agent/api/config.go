package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/resources"
)

// applyModes maps Talos's modes to when a config takes effect. No change needs a reboot, so AUTO
// never causes one.
var applyModes = map[machine.ApplyConfigurationRequest_Mode]resources.When{
	machine.ApplyConfigurationRequest_AUTO:      resources.Now,
	machine.ApplyConfigurationRequest_NO_REBOOT: resources.Now,
	machine.ApplyConfigurationRequest_REBOOT:    resources.NextBoot,
	machine.ApplyConfigurationRequest_STAGED:    resources.NextBoot,
	machine.ApplyConfigurationRequest_TRY:       resources.TryMode,
}

func (m machineService) ApplyConfiguration(ctx context.Context, request *machine.ApplyConfigurationRequest) (*machine.ApplyConfigurationResponse, error) {
	when, known := applyModes[request.GetMode()]
	timeout := cmp.Or(request.GetTryModeTimeout().AsDuration(), constants.ConfigTryTimeout)
	if !known || timeout < 0 {
		return nil, status.Error(codes.InvalidArgument, "the mode is unknown, or its timeout negative")
	}
	// Each trial could fail the other, and the release that returns may not be able to read the config.
	if resources.Release.Get(m.view).Upgrading() && !request.GetDryRun() {
		return nil, status.Error(codes.Unavailable, "a release of Thole is on trial; wait for it, or end it with 'talosctl rollback'")
	}
	senders, err := sendersOf(ctx)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	result, err := m.node.Apply(ctx, resources.ApplyRequest{
		Text: request.GetData(), When: when, Timeout: timeout, DryRun: request.GetDryRun(),
		FirstOnly: len(metadata.ValueFromIncomingContext(ctx, anonymousKey)) > 0, Senders: senders,
	})
	if err != nil {
		return nil, status.Error(applyCode(err), err.Error())
	}

	reply := &machine.ApplyConfiguration{Warnings: result.Warnings, Mode: request.GetMode()}
	switch {
	case result.When == resources.Now:
		reply.Mode, reply.ModeDetails = machine.ApplyConfigurationRequest_NO_REBOOT, "Applied configuration without a reboot"
	case result.When == resources.TryMode:
		reply.ModeDetails = fmt.Sprintf("Applied configuration in try mode. It is reverted in %s, unless it is applied in another mode before then", timeout)
	case reply.Mode == machine.ApplyConfigurationRequest_STAGED:
		reply.ModeDetails = "Staged configuration for the next boot"
	default:
		reply.ModeDetails = "Applied configuration with a reboot of the node's pods and services"
	}
	response := &machine.ApplyConfigurationResponse{Messages: []*machine.ApplyConfiguration{reply}}
	if request.GetDryRun() {
		reply.ModeDetails = "Dry run: nothing was applied.\n" + result.Preview
		return response, nil
	}

	m.node.Log.Info(reply.ModeDetails, zap.Strings("warnings", result.Warnings))
	if reply.Mode == machine.ApplyConfigurationRequest_REBOOT {
		if _, err := m.node.Begin(ctx, resources.Lifecycle{Action: resources.Reboot}); err != nil {
			return nil, status.Errorf(codes.FailedPrecondition, "the config is staged, but the reboot could not begin: %v", err)
		}
	}
	return response, nil
}

func applyCode(err error) codes.Code {
	switch _, refused := errors.AsType[config.Refused](err); {
	case refused:
		return codes.InvalidArgument
	case errors.Is(err, resources.ErrConfigured):
		return codes.PermissionDenied
	case errors.Is(err, resources.ErrResetting):
		return codes.Unavailable
	default:
		return codes.Internal
	}
}
