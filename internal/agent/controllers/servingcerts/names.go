package servingcerts

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	applymeta "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// Each control plane lists its API server's names under namesKey, in a ConfigMap in kube-system
// that has namesLabel. An annotation on the Node would be unsafe, because a kubelet can change it.
const namesLabel, namesKey = "thole.dev/api-server-names", "names"

// certificateNames returns the names and addresses in the certificate of a control plane's API server.
func certificateNames(node *render.Node) (names []string) {
	// Rendering problems are reported by the API server's own controller.
	server, _ := render.APIServer(node.APIServerConfigs(), node.Secrets())
	for _, certificate := range server.Files.Certificates {
		if certificate.Server {
			names = append(names, certificate.Hosts...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// PublishNames records the names of this control plane's API server in a ConfigMap. The other
// control planes have different configs, and must know these names even while this one is down. The
// ConfigMap is deleted with the Node.
func PublishNames(nodes *kube.Nodes) reconcile.Controller {
	return reconcile.Controller{
		Name:   "api-server-names",
		Inputs: resources.NodeAnd(resources.KubeAccess, resources.APIServerStatus, resources.NodeStatuses),
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			node, access := resources.ControlPlane(p), resources.ReadyKubeAccess(p)
			if node == nil || access == nil {
				return nil
			}
			client, err := kube.Client(*access)
			if err != nil {
				return err
			}
			record := applycore.ConfigMap("thole-api-server-names-"+node.Name(), metav1.NamespaceSystem).
				WithLabels(map[string]string{namesLabel: ""}).
				WithData(map[string]string{namesKey: strings.Join(certificateNames(node), "\n")})
			if own, registered := nodes.Get(node.Name()); registered {
				record.WithOwnerReferences(applymeta.OwnerReference().WithAPIVersion("v1").WithKind("Node").WithName(own.Name).WithUID(own.UID))
			}
			ctx, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			if _, err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Apply(ctx, record, metav1.ApplyOptions{FieldManager: kube.FieldManager, Force: true}); err != nil {
				return fmt.Errorf("record the API server's names in ConfigMap %s: %w", *record.Name, err)
			}
			return nil
		},
	}
}

// clusterNames returns the names that the control planes have recorded. It adds the addresses of
// their Nodes, to cover one that has recorded nothing yet.
func clusterNames(ctx context.Context, client kubernetes.Interface) (names []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	records, err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: namesLabel})
	if err != nil {
		return nil, fmt.Errorf("read the API servers' names: %w", err)
	}
	for _, record := range records.Items {
		names = append(names, strings.Fields(record.Data[namesKey])...)
	}
	controlPlanes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: constants.LabelNodeRoleControlPlane})
	if err != nil {
		return nil, fmt.Errorf("read the control planes' Nodes: %w", err)
	}
	for _, node := range controlPlanes.Items {
		for _, address := range node.Status.Addresses {
			names = append(names, address.Address)
		}
	}
	return names, nil
}
