// Package cri lists and stops the node's pods, and runs test pods, through the container
// runtime. That works even while the kubelet and the API server are down.
package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	runtime "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Client talks to the runtime. It connects when first used, and again as needed.
type Client struct {
	conn    *grpc.ClientConn
	service runtime.RuntimeServiceClient

	mu sync.Mutex
	// addresses are by sandbox, which keeps its own for life.
	addresses map[string][]netip.Addr
}

// New returns a client for the runtime behind a socket.
func New(socket string) (*Client, error) {
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(32<<20)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.3, MaxDelay: time.Second},
			MinConnectTimeout: 5 * time.Second,
		}))
	if err != nil {
		return nil, fmt.Errorf("connect to the container runtime: %w", err)
	}
	return &Client{conn: conn, service: runtime.NewRuntimeServiceClient(conn)}, nil
}

// Close ends the connection.
func (c *Client) Close() error { return c.conn.Close() }

// Ping returns nil once the runtime takes requests.
func (c *Client) Ping(ctx context.Context) error {
	_, err := c.service.Status(ctx, &runtime.StatusRequest{})
	return err
}

// Pod is a sandbox and its containers, newest first.
type Pod struct {
	*runtime.PodSandbox
	Containers []*runtime.Container
}

// Path returns "namespace/name".
func (p Pod) Path() string { return p.GetMetadata().GetNamespace() + "/" + p.GetMetadata().GetName() }

// Live reports whether the sandbox runs.
func (p Pod) Live() bool { return p.State == runtime.PodSandboxState_SANDBOX_READY }

// Pods returns the sandboxes that have the labels, by name and then newest first.
func (c *Client) Pods(ctx context.Context, labels map[string]string) ([]Pod, error) {
	sandboxes, err := c.service.ListPodSandbox(ctx, &runtime.ListPodSandboxRequest{Filter: &runtime.PodSandboxFilter{LabelSelector: labels}})
	if err != nil {
		return nil, fmt.Errorf("list pods: %w", err)
	}
	containers, err := c.service.ListContainers(ctx, &runtime.ListContainersRequest{})
	if err != nil {
		return nil, fmt.Errorf("list containers: %w", err)
	}
	slices.SortFunc(containers.Containers, func(a, b *runtime.Container) int { return cmp.Compare(b.CreatedAt, a.CreatedAt) })
	bySandbox := map[string][]*runtime.Container{}
	for _, container := range containers.Containers {
		bySandbox[container.PodSandboxId] = append(bySandbox[container.PodSandboxId], container)
	}

	var pods []Pod
	for _, sandbox := range sandboxes.Items {
		pods = append(pods, Pod{PodSandbox: sandbox, Containers: bySandbox[sandbox.Id]})
	}
	slices.SortFunc(pods, func(a, b Pod) int {
		return cmp.Or(cmp.Compare(a.Path(), b.Path()), cmp.Compare(b.CreatedAt, a.CreatedAt))
	})
	return pods, nil
}

// Usage is a container's use of memory and CPU.
type Usage struct {
	// Memory is the working set, in bytes.
	Memory uint64
	// CPU is the time used since the container started.
	CPU time.Duration
}

// Usage returns the usage of each running container, by ID.
func (c *Client) Usage(ctx context.Context) (map[string]Usage, error) {
	response, err := c.service.ListContainerStats(ctx, &runtime.ListContainerStatsRequest{})
	if err != nil {
		return nil, fmt.Errorf("measure containers: %w", err)
	}
	usage := map[string]Usage{}
	for _, stats := range response.Stats {
		usage[stats.GetAttributes().GetId()] = Usage{
			Memory: stats.GetMemory().GetWorkingSetBytes().GetValue(), CPU: time.Duration(stats.GetCpu().GetUsageCoreNanoSeconds().GetValue()),
		}
	}
	return usage, nil
}

// Details is what containerd adds to a verbose status.
type Details struct {
	PID   uint32 `json:"pid"`
	Image string `json:"image"`
}

// Container returns a container's status.
func (c *Client) Container(ctx context.Context, id string) (*runtime.ContainerStatus, Details, error) {
	response, err := c.service.ContainerStatus(ctx, &runtime.ContainerStatusRequest{ContainerId: id, Verbose: true})
	return response.GetStatus(), details(response.GetInfo()), err
}

// Sandbox returns a sandbox's details.
func (c *Client) Sandbox(ctx context.Context, id string) (Details, error) {
	response, err := c.service.PodSandboxStatus(ctx, &runtime.PodSandboxStatusRequest{PodSandboxId: id, Verbose: true})
	return details(response.GetInfo()), err
}

// PodID names one pod for its whole life.
type PodID struct{ Namespace, Name, UID string }

// PodAddresses returns the addresses of each running pod that is not on the host's network.
func (c *Client) PodAddresses(ctx context.Context) (map[PodID][]netip.Addr, error) {
	ready := &runtime.PodSandboxFilter{State: &runtime.PodSandboxStateValue{State: runtime.PodSandboxState_SANDBOX_READY}}
	sandboxes, err := c.service.ListPodSandbox(ctx, &runtime.ListPodSandboxRequest{Filter: ready})
	if err != nil {
		return nil, fmt.Errorf("list pods: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	byPod, bySandbox := map[PodID][]netip.Addr{}, map[string][]netip.Addr{}
	for _, sandbox := range sandboxes.Items {
		addresses, known := c.addresses[sandbox.Id]
		if !known {
			response, err := c.service.PodSandboxStatus(ctx, &runtime.PodSandboxStatusRequest{PodSandboxId: sandbox.Id})
			if status.Code(err) == codes.NotFound {
				continue
			} else if err != nil {
				return nil, fmt.Errorf("read the address of pod %s: %w", Pod{PodSandbox: sandbox}.Path(), err)
			}
			network := response.GetStatus().GetNetwork()
			for _, ip := range append([]*runtime.PodIP{{Ip: network.GetIp()}}, network.GetAdditionalIps()...) {
				if addr, err := netip.ParseAddr(ip.GetIp()); err == nil {
					addresses = append(addresses, addr)
				}
			}
		}
		id := PodID{Namespace: sandbox.GetMetadata().GetNamespace(), Name: sandbox.GetMetadata().GetName(), UID: sandbox.GetMetadata().GetUid()}
		bySandbox[sandbox.Id], byPod[id] = addresses, append(byPod[id], addresses...)
	}
	c.addresses = bySandbox
	return byPod, nil
}

func details(info map[string]string) Details {
	var parsed Details
	_ = json.Unmarshal([]byte(info["info"]), &parsed) // The details are optional.
	return parsed
}
