//go:build e2e && long && linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/prometheus/procfs"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
)

const (
	nodeToNode = "node_to_node"
	// nodeToNodeAgain is a figure of its own, as the machine's speed may have changed by then.
	nodeToNodeAgain = "node_to_node_again"
	plainRoutes     = "pod_network_routes"
	tunnelLink      = "thole-vxlan"
)

// podThroughput sends from a pod on the worker to one on the control plane, through the tunnel and
// then by plain routes. Each takes turns with a stream between the nodes themselves.
func podThroughput(ctx context.Context, c *cluster) ([]figure, error) {
	to, from := c.Nodes()[0], c.Nodes()[1]
	toPod, toErr := c.idlePod(ctx, to)
	fromPod, fromErr := c.idlePod(ctx, from)
	if err := errors.Join(toErr, fromErr); err != nil {
		return nil, err
	}
	tunnelled, err := measure(ctx, route{nodeToNode, from, to, "eth0"}, route{podToPod, fromPod, toPod, "eth0"})
	if err != nil {
		return nil, err
	}

	if err := c.patchAll(ctx, `machine: {nodeAnnotations: {thole.dev/plain-routes: "true"}}`); err != nil {
		return nil, err
	}
	if err := poll(ctx, "the plain routes", func(ctx context.Context) error {
		carried := func() uint64 {
			in, _ := receivedBy(to, tunnelLink)
			out, _ := receivedBy(from, tunnelLink)
			return in + out
		}
		before := carried()
		_, err := transfer(ctx, fromPod, toPod, "eth0", transferTime/4)
		if after := carried(); err == nil && after > before+1<<12 {
			return errors.New("the tunnel still carries the stream")
		}
		return err
	}); err != nil {
		return nil, err
	}
	routed, err := measure(ctx, route{nodeToNodeAgain, from, to, "eth0"}, route{plainRoutes, fromPod, toPod, "eth0"})
	return append(tunnelled, routed...), err
}

// idlePod starts a pod on a node, and returns its process and address.
func (c *cluster) idlePod(ctx context.Context, node localcluster.Node) (end localcluster.Node, err error) {
	client, err := c.client(ctx)
	if err != nil {
		return end, err
	}
	pod := plainPod("on-" + node.Name)
	args := []string{"sleep", fmt.Sprint(1_000_000 + node.PID)}
	pod.Spec.NodeName, pod.Spec.Containers[0].Image, pod.Spec.Containers[0].Command = node.Name, release.ToolboxImage, args
	if _, err := client.CoreV1().Pods(metav1.NamespaceDefault).Create(ctx, pod, metav1.CreateOptions{}); err != nil {
		return end, err
	}
	err = c.pollAPI(ctx, "pod "+pod.Name, func(ctx context.Context, client kubernetes.Interface) error {
		running, err := client.CoreV1().Pods(metav1.NamespaceDefault).Get(ctx, pod.Name, metav1.GetOptions{})
		if err != nil || running.Status.Phase != corev1.PodRunning {
			return errors.Join(errors.New("it does not run"), err)
		}
		processes, err := procfs.AllProcs()
		i := slices.IndexFunc(processes, func(p procfs.Proc) bool { line, _ := p.CmdLine(); return slices.Equal(line, args) })
		if i < 0 {
			return errors.Join(errors.New("it has no process"), err)
		}
		end.Name, end.PID = pod.Name, processes[i].PID
		end.Address, err = netip.ParseAddr(running.Status.PodIP)
		return err
	})
	return end, err
}
