//go:build e2e && long && linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/agent/reconcile"
)

// largeCluster has room for the pods of 5,000 Nodes. As those have no kubelets, it gives them no
// kube-proxy, and does not mark them as lost.
const largeCluster = `cluster: {network: {podSubnets: [10.128.0.0/11]}, proxy: {disabled: true}, coreDNS: {disabled: true},
  controllerManager: {extraArgs: {controllers: "-nodelifecycle"}}}`

// manyNodes measures a real worker's agent, with the pod network and policies on, among Nodes that are only objects.
func (b *bench) manyNodes(ctx context.Context, s *session) error {
	const changes = 200
	c, _, err := createByCommand(ctx, 1, 1, "--network-policies", "--config-patch", largeCluster)
	if err != nil {
		return err
	}
	return c.use(ctx, func(ctx context.Context, c *cluster) error {
		var figures []figure
		added := 0
		for _, size := range []int{500, 5000} {
			if err := c.addNodes(ctx, added, size-changes); err != nil {
				return err
			}
			if err := reconcile.Pause(ctx, b.idle/2); err != nil {
				return err
			}
			before, err := programsOf(c.Nodes()[1])
			for added = size - changes; added < size && err == nil; added++ {
				err = c.addNodes(ctx, added, added+1)
			}
			after, afterErr := programsOf(c.Nodes()[1])
			if err := errors.Join(err, afterErr); err != nil {
				return err
			}
			name, agent := fmt.Sprint("nodes_", size), after[agentProgram]
			figures = append(figures, figure{name + "_change", "ms of CPU", 1000 * (agent.cpu - before[agentProgram].cpu) / changes},
				figure{name + "_rss", mebibytes, agent.rss}, figure{name + "_private", mebibytes, agent.private})
		}
		return s.finish(manyNodes, figures...)
	})
}

// addNodes creates the Nodes with the numbers from first to before end, and waits for the worker's route to the last.
func (c *cluster) addNodes(ctx context.Context, first, end int) error {
	client, err := c.client(ctx)
	if err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for i := first; i < end; i++ {
		group.Go(func() error {
			_, err := client.CoreV1().Nodes().Create(groupCtx, nodeObject(i), metav1.CreateOptions{})
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	// The kernel writes an address backwards, in hexadecimal.
	subnet := podSubnet(end - 1).Addr().As4()
	wanted := fmt.Sprintf("%s\t%02X%02X%02X%02X\t", tunnelLink, subnet[3], subnet[2], subnet[1], subnet[0])
	return poll(ctx, "the route to a new Node", func(context.Context) error {
		routes, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/route", c.Nodes()[1].PID))
		if !strings.Contains(string(routes), wanted) {
			return errors.Join(errors.New("there is none"), err)
		}
		return nil
	})
}

// podSubnet leaves the first subnets to the real nodes.
func podSubnet(i int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(129 + i>>8), byte(i), 0}), 24)
}

// nodeObject is about as large as the Node of a kubelet with thirty images.
func nodeObject(i int) *corev1.Node {
	name, address := fmt.Sprint("worker-", i), netip.AddrFrom4([4]byte{198, 18, byte(i >> 8), byte(i)}).String()
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: name,
			Labels: map[string]string{
				"beta.kubernetes.io/arch": "amd64", "beta.kubernetes.io/os": "linux", corev1.LabelArchStable: "amd64", corev1.LabelOSStable: "linux", corev1.LabelHostname: name,
			},
			Annotations: map[string]string{
				constants.ClusterNodeIDAnnotation: fmt.Sprintf("%043d", i), constants.NetworkSelfIPsAnnotation: address,
				"volumes.kubernetes.io/controller-managed-attach-detach": "true",
			},
		},
		Spec: corev1.NodeSpec{PodCIDR: podSubnet(i).String(), PodCIDRs: []string{podSubnet(i).String()}},
		Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}, {Type: corev1.NodeHostName, Address: name}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			NodeInfo:   corev1.NodeSystemInfo{OSImage: "Debian GNU/Linux 12 (bookworm)"},
		},
	}
	for image := range 30 {
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{fmt.Sprintf("registry.example/app@sha256:%064d", image), fmt.Sprint("registry.example/app:", image)}})
	}
	return node
}
