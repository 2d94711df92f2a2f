package api

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	runtime "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/logfile"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// serviceLogs maps each of Talos's log names to the service whose log file has those lines.
var serviceLogs = map[string]string{
	resources.AgentService: resources.AgentService, "apid": resources.AgentService, "trustd": resources.AgentService, "controller-runtime": resources.AgentService,
	render.ContainerdService: render.ContainerdService, criService: render.ContainerdService,
	render.EtcdService: render.EtcdService, render.KubeletService: render.KubeletService, render.KubePrismService: render.KubePrismService,
}

// containerID is how talosctl names a container.
func containerID(pod cri.Pod, container *runtime.Container) string {
	return pod.Path() + ":" + container.GetMetadata().GetName() + ":" + container.Id[:min(len(container.Id), 12)]
}

// Containers lists only pods' containers, because Thole's services are plain processes.
func (m machineService) Containers(ctx context.Context, request *machine.ContainersRequest) (*machine.ContainersResponse, error) {
	list := &machine.Container{}
	response := &machine.ContainersResponse{Messages: []*machine.Container{list}}
	if request.GetNamespace() != constants.K8sContainerdNamespace {
		return response, nil
	}
	pods, err := m.pods(ctx)
	if err != nil {
		return nil, err
	}

	// A container that is removed during the listing is shown without its details.
	for _, pod := range pods {
		// "talosctl support" takes the row of a stopped sandbox for a container, and asks for its log.
		if pod.Live() {
			sandbox, _ := m.node.Runtime.Sandbox(ctx, pod.Id)
			list.Containers = append(list.Containers, &machine.ContainerInfo{
				Namespace: request.GetNamespace(), Id: pod.Path(), InternalId: pod.Id, Uid: pod.GetMetadata().GetUid(), PodId: pod.Path(), Name: pod.Path(),
				Image: sandbox.Image, Pid: sandbox.PID, Status: pod.State.String(),
			})
		}
		for _, container := range pod.Containers {
			state, details, _ := m.node.Runtime.Container(ctx, container.Id)
			list.Containers = append(list.Containers, &machine.ContainerInfo{
				Namespace: request.GetNamespace(), Id: containerID(pod, container), InternalId: container.Id, Uid: pod.GetMetadata().GetUid(), PodId: pod.Path(),
				Name: container.GetMetadata().GetName(), Image: state.GetImage().GetImage(), Pid: details.PID, Status: container.State.String(),
			})
		}
	}
	return response, nil
}

func (m machineService) Stats(ctx context.Context, request *machine.StatsRequest) (*machine.StatsResponse, error) {
	list := &machine.Stats{}
	response := &machine.StatsResponse{Messages: []*machine.Stats{list}}
	if request.GetNamespace() != constants.K8sContainerdNamespace {
		return response, nil
	}
	pods, err := m.pods(ctx)
	if err != nil {
		return nil, err
	}
	usage, err := m.node.Runtime.Usage(ctx)
	if err != nil {
		return nil, status.Errorf(codes.Unavailable, "ask containerd: %v", err)
	}
	for _, pod := range pods {
		list.Stats = append(list.Stats, &machine.Stat{Namespace: request.GetNamespace(), Id: pod.Path(), PodId: pod.Path(), Name: pod.Path()})
		for _, container := range pod.Containers {
			used := usage[container.Id]
			list.Stats = append(list.Stats, &machine.Stat{
				Namespace: request.GetNamespace(), Id: containerID(pod, container), PodId: pod.Path(), Name: container.GetMetadata().GetName(),
				MemoryUsage: used.Memory, CpuUsage: uint64(used.CPU),
			})
		}
	}
	return response, nil
}

func (s *Server) pods(ctx context.Context) ([]cri.Pod, error) {
	pods, err := s.node.Runtime.Pods(ctx, nil)
	if err != nil {
		return nil, status.Errorf(codes.Unavailable, "ask containerd: %v", err)
	}
	return pods, nil
}

func (m machineService) LogsContainers(context.Context, *emptypb.Empty) (*machine.LogsContainersResponse, error) {
	return &machine.LogsContainersResponse{Messages: []*machine.LogsContainer{{Ids: slices.Sorted(maps.Keys(serviceLogs))}}}, nil
}

func (m machineService) Logs(request *machine.LogsRequest, stream machine.MachineService_LogsServer) error {
	// "talosctl support" always asks for this log, and reports an error without it.
	if request.GetId() == "dns-resolve-cache" {
		_, err := io.WriteString(dataWriter(stream.Send), "Thole runs no DNS cache; the node uses the host's resolvers.\n")
		return err
	}
	path, err := m.logPath(stream.Context(), request)
	if err != nil {
		return err
	}
	err = logfile.Read(stream.Context(), path, int(request.GetTailLines()), request.GetFollow(), dataWriter(stream.Send))
	if errors.Is(err, fs.ErrNotExist) {
		return status.Errorf(codes.NotFound, "%s has no log, as it has not run on this node", request.GetId())
	}
	return err
}

func (s *Server) logPath(ctx context.Context, request *machine.LogsRequest) (string, error) {
	id := request.GetId()
	if request.GetNamespace() != constants.K8sContainerdNamespace || id == render.KubeletService {
		if service, ok := serviceLogs[id]; ok {
			return paths.ServiceLog(service), nil
		}
		return "", status.Errorf(codes.NotFound, "there is no service %q; the logs are %s, and pods' with -k", id, strings.Join(slices.Sorted(maps.Keys(serviceLogs)), ", "))
	}

	pods, err := s.pods(ctx)
	if err != nil {
		return "", err
	}
	// If the request has no container ID, match the newest container of that name.
	if strings.Count(id, ":") == 1 {
		id += ":"
	}
	for _, pod := range pods {
		for _, container := range pod.Containers {
			if strings.Count(id, ":") == 2 && strings.HasPrefix(pod.Path()+":"+container.GetMetadata().GetName()+":"+container.Id, id) {
				state, _, err := s.node.Runtime.Container(ctx, container.Id)
				return state.GetLogPath(), err
			}
		}
	}
	return "", status.Errorf(codes.NotFound, "there is no container %q; 'talosctl containers -k' lists them as namespace/pod:container", request.GetId())
}
