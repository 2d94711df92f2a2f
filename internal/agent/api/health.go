package api

import (
	"context"
	"errors"
	"time"

	cosiapi "github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/state"
	cosiclient "github.com/cosi-project/runtime/pkg/state/protobuf/client"
	"github.com/siderolabs/talos/pkg/machinery/api/cluster"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/cluster/clientconfig"
	"github.com/tholepin/thole/internal/cluster/health"
)

const defaultHealthTimeout = 20 * time.Minute

type clusterService struct {
	cluster.UnimplementedClusterServiceServer
	*Server
}

// HealthCheck runs the cluster's health checks. It connects to this node's own gateway with the
// caller's roles, so each read is authorised as if the caller had made it.
func (c clusterService) HealthCheck(request *cluster.HealthCheckRequest, stream cluster.ClusterService_HealthCheckServer) error {
	node, err := c.controlPlane("the health check")
	if err != nil {
		return err
	}
	// Use a node address, because the gateway's certificate does not cover loopback.
	own := node.Addresses()
	if len(own) == 0 {
		return status.Error(codes.FailedPrecondition, "this node has no address")
	}
	options, err := healthOptions(request)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	conn, err := c.connectPeer(ctx, own[0].String())
	if err != nil {
		return err
	}
	talos := &client.Client{MachineClient: machine.NewMachineServiceClient(conn), COSI: state.WrapCore(cosiclient.NewAdapter(cosiapi.NewStateClient(conn)))}

	var transcript health.Transcript
	options.Progress = func(report health.Report) {
		for _, line := range transcript.Next(report) {
			if stream.Send(&cluster.HealthCheckProgress{Message: line}) != nil {
				cancel()
			}
		}
	}
	report, err := health.Run(metadata.NewOutgoingContext(ctx, metadata.MD{constants.APIAuthzRoleMetadataKey: rolesOf(ctx).Strings()}), talos, options)
	// Clients treat Canceled as success, so no failure may have that code.
	switch {
	case err != nil:
		return status.Errorf(codes.Aborted, "the health check was cut short: %v", err)
	case report.Status != health.Healthy:
		return status.Error(codes.FailedPrecondition, report.Explain())
	case report.UncheckedNote() != "":
		// Some checks were skipped. The stream cannot report a partial pass, so return an error.
		return status.Error(codes.PermissionDenied, "the other checks pass; "+report.UncheckedNote())
	default:
		return nil
	}
}

func healthOptions(request *cluster.HealthCheckRequest) (health.Options, error) {
	info := request.GetClusterInfo()
	options := health.Options{KubernetesEndpoint: info.GetForceEndpoint(), Timeout: request.GetWaitTimeout().AsDuration()}
	if request.GetWaitTimeout() == nil {
		options.Timeout = defaultHealthTimeout
	}
	var errs [3]error
	options.ControlPlanes, errs[0] = health.ParseAddresses(info.GetControlPlaneNodes())
	options.Workers, errs[1] = health.ParseAddresses(info.GetWorkerNodes())
	if options.KubernetesEndpoint != "" {
		_, errs[2] = clientconfig.ServerURL(options.KubernetesEndpoint)
	}
	return options, errors.Join(errs[:]...)
}
