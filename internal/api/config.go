package api

import (
	"context"
	"errors"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/resources"
)

func (m machineService) ApplyConfiguration(ctx context.Context, request *machine.ApplyConfigurationRequest) (*machine.ApplyConfigurationResponse, error) {
	if mode := request.GetMode(); mode != machine.ApplyConfigurationRequest_AUTO && mode != machine.ApplyConfigurationRequest_NO_REBOOT {
		return nil, status.Errorf(codes.Unimplemented, "mode %s is not supported; no change needs a reboot, so use mode auto", mode)
	}
	result, err := m.node.Apply(ctx, resources.ApplyRequest{
		Text:      request.GetData(),
		DryRun:    request.GetDryRun(),
		FirstOnly: len(metadata.ValueFromIncomingContext(ctx, strangerKey)) > 0,
	})
	switch _, refused := errors.AsType[config.Refused](err); {
	case refused:
		return nil, status.Error(codes.InvalidArgument, err.Error())
	case errors.Is(err, resources.ErrConfigured):
		return nil, status.Error(codes.PermissionDenied, err.Error())
	case err != nil:
		return nil, status.Error(codes.Internal, err.Error())
	}

	details := "Dry run: the config is valid, and was not applied"
	if !request.GetDryRun() {
		details = "Applied configuration without a reboot"
		m.node.Log.Info("applied a machine config", zap.Strings("warnings", result.Warnings))
	}
	return &machine.ApplyConfigurationResponse{Messages: []*machine.ApplyConfiguration{{
		Warnings: result.Warnings, Mode: machine.ApplyConfigurationRequest_NO_REBOOT, ModeDetails: details,
	}}}, nil
}
