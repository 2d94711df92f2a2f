//go:build e2e && long && linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/testutil/testnode"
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
			_, err := client.CoreV1().Nodes().Create(groupCtx, testnode.New(i), metav1.CreateOptions{})
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	// The kernel writes an address backwards, in hexadecimal.
	subnet := testnode.PodSubnet(end - 1).Addr().As4()
	wanted := fmt.Sprintf("%s\t%02X%02X%02X%02X\t", tunnelLink, subnet[3], subnet[2], subnet[1], subnet[0])
	return poll(ctx, "the route to a new Node", func(context.Context) error {
		routes, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/route", c.Nodes()[1].PID))
		if !strings.Contains(string(routes), wanted) {
			return errors.Join(errors.New("there is none"), err)
		}
		return nil
	})
}
