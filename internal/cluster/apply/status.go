package apply

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/client"

	"github.com/tholepin/thole/internal/cluster/health"
	"github.com/tholepin/thole/internal/config"
)

// Status is a cluster's state beside its file. Scripts depend on its JSON keys.
type Status struct {
	Health health.Status `json:"health"`
	// Problems are the root causes, if the cluster is not healthy.
	Problems []health.Problem `json:"problems"`
	Nodes    []NodeStatus     `json:"nodes"`
}

// NodeStatus is one node's state.
type NodeStatus struct {
	Address netip.Addr `json:"address"`
	Name    string     `json:"name,omitempty"`
	Role    string     `json:"role"`
	// Kubernetes is the version of the kubelet.
	Kubernetes string `json:"kubernetes,omitempty"`
	Thole      string `json:"thole,omitempty"`
	// Health is empty for a node that has no config.
	Health health.Status `json:"health,omitempty"`
	// Drift is what an apply would do with the node.
	Drift Action `json:"drift"`
	// Wait is the root cause of what the node waits for, or of why it does not answer.
	Wait string `json:"wait,omitempty"`
}

// Status reads the cluster once, and changes nothing.
func (c *Cluster) Status(ctx context.Context) (Status, error) {
	plan, err := c.compare(ctx, Options{Until: health.UntilAll})
	if err != nil {
		return Status{}, err
	}
	report := health.Report{Status: health.Unreachable, Problems: []health.Problem{}}
	if slices.ContainsFunc(plan.survey.nodes, func(n *nodeState) bool { return n.controlPlane() && n.current != nil }) {
		if report, err = c.health(ctx, plan, 0, nil); err != nil {
			return Status{}, err
		}
	}
	status := Status{Health: report.Status, Problems: report.Problems}
	for _, n := range plan.Nodes {
		status.Nodes = append(status.Nodes, statusOf(n, report))
	}
	return status, nil
}

func statusOf(n NodePlan, report health.Report) NodeStatus {
	status := NodeStatus{Address: n.Address, Name: n.Name, Role: n.Role, Drift: n.Action, Health: health.Healthy}
	if n.listed != nil {
		status.Kubernetes, status.Thole, status.Wait = strings.TrimPrefix(config.ImageTag(n.listed.KubeletImage), "v"), n.listed.Version, n.listed.FirstWait
	}
	hasProblem := slices.ContainsFunc(report.Problems, func(problem health.Problem) bool {
		name, address, _ := strings.Cut(strings.TrimSuffix(problem.Node, ")"), " (")
		return name == n.Name && name != "" || name == n.Address.String() || address == n.Address.String()
	})
	switch object := n.object(); {
	case n.Action == Unreachable:
		status.Health, status.Wait = health.Unreachable, n.Reason
	case n.other != nil && !n.other.answers:
		status.Health = health.Unreachable
	case n.listed != nil && n.listed.current == nil:
		status.Health = ""
	case hasProblem, object != nil && !object.Ready, object == nil && report.Status != health.Healthy:
		status.Health = health.Unhealthy
	}
	return status
}

// health checks the nodes that are to be in the cluster after a plan.
func (c *Cluster) health(ctx context.Context, plan *Plan, timeout time.Duration, progress func(health.Report)) (health.Report, error) {
	options := health.Options{Until: plan.options.Until, Timeout: timeout, Progress: progress}
	for _, n := range plan.Nodes {
		switch {
		case n.Action == Remove || !n.Address.IsValid():
		case n.Role == "worker":
			options.Workers = append(options.Workers, n.Address)
		default:
			options.ControlPlanes = append(options.ControlPlanes, n.Address)
		}
	}
	talos, err := client.New(ctx, client.WithConfig(c.talosconfig(plan, true)))
	if err != nil {
		return health.Report{}, err
	}
	defer talos.Close()
	return health.Run(ctx, talos, options)
}
