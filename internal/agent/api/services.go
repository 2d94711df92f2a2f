package api

import (
	"context"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// criService is Talos's name for the containerd that runs pods. Talos has a second containerd for
// its own services; Thole reports its only one under both names.
const criService = "cri"

func (m machineService) ServiceList(context.Context, *emptypb.Empty) (*machine.ServiceListResponse, error) {
	var services []*machine.ServiceInfo
	for _, service := range resources.ServiceStatuses.List(m.view) {
		services = append(services, serviceInfo(service.ID, service.Spec))
		if service.ID == render.ContainerdService {
			services = append(services, serviceInfo(criService, service.Spec))
		}
	}
	slices.SortFunc(services, func(a, b *machine.ServiceInfo) int { return strings.Compare(a.Id, b.Id) })
	return &machine.ServiceListResponse{Messages: []*machine.ServiceList{{Services: services}}}, nil
}

func serviceInfo(id string, status *resources.ServiceStatus) *machine.ServiceInfo {
	info := &machine.ServiceInfo{Id: id, State: string(status.State), Events: &machine.ServiceEvents{}, Health: serviceHealth(status)}
	for _, event := range status.Events {
		info.Events.Events = append(info.Events.Events, &machine.ServiceEvent{Msg: event.Message, State: string(event.State), Ts: timestamppb.New(event.Time)})
	}
	return info
}

func serviceHealth(status *resources.ServiceStatus) *machine.ServiceHealth {
	return &machine.ServiceHealth{
		Unknown: status.Healthy == nil, Healthy: status.IsHealthy(), LastMessage: status.HealthMessage, LastChange: timestamppb.New(status.HealthChanged),
	}
}
