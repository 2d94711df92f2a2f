// Package endpoints publishes the addresses of the control planes, from the config and from
// Kubernetes. They are used by KubePrism (the node's load balancer for the Kubernetes API), by
// workers to reach trustd (Talos's certificate signing service), and to join etcd.
//
// When a lookup or a watch fails, the last known addresses stay published.
package endpoints

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

const (
	resolvePeriod  = time.Minute
	resolveTimeout = 5 * time.Second
)

// FromConfig publishes the cluster's endpoint, and what it resolves to.
func FromConfig() reconcile.Controller {
	output := resources.Endpoints.ID(k8s.ControlPlaneKubernetesEndpointsID)
	return reconcile.Controller{
		Name:    "cluster-endpoint",
		Inputs:  []resources.Ref{resources.Model},
		Outputs: []resources.Ref{output},
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			model := resources.Model.Get(p)
			if model == nil {
				return nil
			}
			host := model.Cluster.Endpoint.Host
			if addr, err := netip.ParseAddr(host); err == nil {
				output.Put(p, k8s.EndpointSpec{Addresses: []netip.Addr{addr}})
				return nil
			}

			p.After(resolvePeriod)
			ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
			defer cancel()
			addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
			if err != nil {
				return fmt.Errorf("resolve cluster.controlPlane.endpoint: %w", err)
			}
			output.Put(p, k8s.EndpointSpec{Addresses: sorted(addrs), Hosts: []string{host}})
			return nil
		},
	}
}

// FromKubernetes watches the EndpointSlice of the "kubernetes" Service. It publishes the API
// servers' addresses, and any request in its annotations that KubePrism pause while etcd changes
// its leader.
func FromKubernetes() reconcile.Controller {
	output := resources.Endpoints.ID(k8s.ControlPlaneAPIServerEndpointsID)
	servers := kube.NewCache(readSlice)
	changes := servers.Subscribe(func(slice sliceSummary) any { return slice })
	return reconcile.Controller{
		Name:    "api-server-endpoints",
		Inputs:  resources.NodeAnd(resources.KubeAccess, resources.APIServerStatus),
		Outputs: []resources.Ref{output, resources.PauseRequested},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			access := resources.KubeAccess.Get(p)
			if access == nil {
				return nil
			}
			changes.Take(p.Wake)
			watching, err := reconcile.Watch(p, "watch", *access, func(client kubernetes.Interface) kube.Source[*discoveryv1.EndpointSliceList] {
				return client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault)
			}, kube.Named("kubernetes"), servers)
			if resources.AwaitsAPIServer(p) {
				err = nil
			}
			if err := reconcile.Until(watching, err, "the list of API servers"); err != nil {
				return err
			}
			var addrs []netip.Addr
			for _, slice := range servers.All() {
				if addrs = append(addrs, slice.Addresses...); slice.Pause != "" {
					resources.PauseRequested.Put(p, resources.Milestone{Note: slice.Pause})
				}
			}
			output.Put(p, k8s.EndpointSpec{Addresses: sorted(addrs)})
			return nil
		},
	}
}

// sliceSummary is what a node needs of the API servers' EndpointSlice.
type sliceSummary struct {
	Addresses []netip.Addr
	Pause     string
}

func readSlice(slice *discoveryv1.EndpointSlice) sliceSummary {
	var addrs []netip.Addr
	for _, endpoint := range slice.Endpoints {
		for _, text := range endpoint.Addresses {
			if addr, err := netip.ParseAddr(text); err == nil {
				addrs = append(addrs, addr)
			}
		}
	}
	return sliceSummary{Addresses: addrs, Pause: slice.Annotations[resources.PauseAnnotation]}
}

func sorted(addrs []netip.Addr) []netip.Addr {
	for i := range addrs {
		addrs[i] = addrs[i].Unmap()
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs)
}
