package talosaccess

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applydiscovery "k8s.io/client-go/applyconfigurations/discovery/v1"
	applymeta "k8s.io/client-go/applyconfigurations/meta/v1"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// Endpoints points the "talos" Service at the control planes whose API servers are up. All control
// planes see the same list, so their writes agree.
func Endpoints() reconcile.Controller {
	servers := resources.Endpoints.ID(k8s.ControlPlaneAPIServerEndpointsID)
	return reconcile.Controller{
		Name:   "talos-api-endpoints",
		Inputs: resources.NodeAnd(resources.KubeAccess, resources.APIServerStatus, servers),
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			node, access := resources.ControlPlane(p), resources.ReadyKubeAccess(p)
			if node == nil || node.ControlPlane.APIAccess == nil || access == nil {
				return nil
			}
			client, err := kube.Client(*access)
			if err != nil {
				return err
			}
			wake, services := p.Wake, client.CoreV1().Services(constants.KubernetesTalosAPIServiceNamespace)
			watching, err := p.Go(reconcile.Task{Name: "service", Key: *access, Work: func(ctx context.Context, working func()) error {
				return kube.Notify(ctx, services, metav1.ListOptions{FieldSelector: "metadata.name=" + constants.KubernetesTalosAPIServiceName}, wake, working)
			}})
			if err := reconcile.Until(watching, err, "the talos Service"); err != nil {
				return err
			}

			ctx, cancel := context.WithTimeout(ctx, passTimeout)
			defer cancel()
			service, err := services.Get(ctx, constants.KubernetesTalosAPIServiceName, metav1.GetOptions{})
			if err != nil {
				if apierrors.IsNotFound(err) {
					err = nil
				}
				return reconcile.Until(false, err, "the talos Service")
			}
			known := servers.Get(p)
			if known == nil || len(known.Addresses) == 0 {
				return reconcile.Waiting("the list of API servers")
			}
			for _, family := range service.Spec.IPFamilies {
				if _, err := client.DiscoveryV1().EndpointSlices(service.Namespace).
					Apply(ctx, slice(service, family, known.Addresses), metav1.ApplyOptions{FieldManager: kube.FieldManager, Force: true}); err != nil {
					return fmt.Errorf("write the endpoints of the talos Service: %w", err)
				}
			}
			return nil
		},
	}
}

// slice returns the EndpointSlice of one IP family. The Service owns it, so it is deleted with the
// Service.
func slice(service *corev1.Service, family corev1.IPFamily, addrs []netip.Addr) *applydiscovery.EndpointSliceApplyConfiguration {
	result := applydiscovery.EndpointSlice(service.Name+"-"+strings.ToLower(string(family)), service.Namespace).
		WithLabels(map[string]string{discoveryv1.LabelServiceName: service.Name, discoveryv1.LabelManagedBy: "thole.dev"}).
		WithOwnerReferences(applymeta.OwnerReference().WithAPIVersion("v1").WithKind("Service").WithName(service.Name).WithUID(service.UID)).
		WithAddressType(discoveryv1.AddressType(family)).
		WithPorts(applydiscovery.EndpointPort().WithName(render.TalosServicePort).WithProtocol(corev1.ProtocolTCP).WithPort(constants.ApidPort))
	for _, addr := range addrs {
		if addr.Is4() == (family == corev1.IPv4Protocol) {
			result.WithEndpoints(applydiscovery.Endpoint().WithAddresses(addr.String()).WithConditions(applydiscovery.EndpointConditions().WithReady(true)))
		}
	}
	return result
}
