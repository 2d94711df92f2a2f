//go:build linux

package bringup

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/cluster/addon"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
)

// PlaceAddons gives a load balancer that has no addresses some of the cluster's subnet: 224 to
// 239 of a /24. Nodes count up from the start, and people pick virtual IPs at the very end.
func PlaceAddons(c *inventory.Cluster, choices addon.Choices) (addon.Choices, error) {
	choices = slices.Clone(choices)
	subnet := c.Network.Subnet
	if balancer := choices.Find(addon.LoadBalancer); balancer != nil && len(balancer.Addresses) == 0 {
		bits := min(subnet.Bits()+4, 32)
		beforeLastPart := netip.PrefixFrom(netipx.PrefixLastIP(subnet), bits).Masked().Addr().Prev()
		balancer.Addresses = []addon.Range{netipx.RangeOfPrefix(netip.PrefixFrom(beforeLastPart, bits).Masked())}
	}
	taken := []netip.Addr{c.Network.Gateway()}
	for _, node := range c.Nodes {
		taken = append(taken, node.Address)
	}
	if err := choices.Check(taken...); err != nil {
		return nil, fmt.Errorf("%w; give other addresses, or a larger subnet than %s", err, subnet)
	}
	return choices, nil
}

// withOwn puts the patches of the add-ons and the registry before the user's.
func (p Patches) withOwn(c *inventory.Cluster) (Patches, error) {
	choices, err := PlaceAddons(c, p.Addons)
	if err != nil {
		return p, err
	}
	own, err := LoadPatches(nil,
		[]string{string(choices.Patch(addon.Target{})), registryPatch(c, true)},
		[]string{string(choices.Patch(addon.Target{Worker: true})), registryPatch(c, false)})
	p.controlPlane, p.worker = slices.Concat(own.controlPlane, p.controlPlane), slices.Concat(own.worker, p.worker)
	return p, err
}

// Addons checks that each add-on has pods, and that they are ready.
func (k *Kubernetes) Addons(ctx context.Context, choices addon.Choices) error {
	pods, err := k.core.Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{LabelSelector: addon.Label})
	if err != nil {
		return NotYet("list pods: " + err.Error())
	}
	for _, choice := range choices {
		if !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Labels[addon.Label] == choice.Name }) {
			return NotYet("the add-on " + choice.Name + " has no pod")
		}
	}
	for _, pod := range pods.Items {
		if problem := podProblem(pod, time.Time{}); problem != "" {
			return NotYet("pod " + pod.Namespace + "/" + pod.Name + " " + problem)
		}
	}
	if choices.Find(addon.Metrics) != nil {
		if err := k.core.RESTClient().Get().AbsPath("/apis/metrics.k8s.io/v1beta1/nodes").MaxRetries(0).Do(ctx).Error(); err != nil {
			return NotYet("the metrics API does not answer: " + err.Error())
		}
	}
	return nil
}
