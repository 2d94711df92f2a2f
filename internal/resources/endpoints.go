package resources

import (
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
)

// ControlPlaneHosts returns every name and address at which a control plane may
// be reached. The cluster's endpoint comes last, as it may be a load balancer
// that forwards only the Kubernetes API.
func ControlPlaneHosts(r Reader) []string {
	var hosts []string
	add := func(host string) {
		if !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	for _, id := range []string{k8s.ControlPlaneAPIServerEndpointsID, k8s.ControlPlaneDiscoveredEndpointsID, k8s.ControlPlaneKubernetesEndpointsID} {
		if endpoint := Endpoints.ID(id).Get(r); endpoint != nil {
			for _, addr := range endpoint.Addresses {
				add(addr.String())
			}
			for _, host := range endpoint.Hosts {
				add(host)
			}
		}
	}
	return hosts
}
