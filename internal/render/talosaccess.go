package render

import (
	"github.com/siderolabs/talos/pkg/machinery/constants"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tholepin/thole/internal/config"
)

// TalosServicePort names the one port of the "talos" Service.
const TalosServicePort = "apid"

// talosService returns the Service through which pods reach the Talos API. It has no
// selector, because the control planes write its endpoints.
func talosService() Manifest {
	return manifest("12-talos-api-service", &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Name: constants.KubernetesTalosAPIServiceName, Namespace: constants.KubernetesTalosAPIServiceNamespace,
			Labels: map[string]string{"component": "apid", "provider": "talos"},
		},
		Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{
			Name: TalosServicePort, Protocol: corev1.ProtocolTCP, Port: constants.ApidPort, TargetPort: intstr.FromInt32(constants.ApidPort),
		}}},
	})
}

// talosAccountCRD returns the definition of Talos's ServiceAccount resource.
func talosAccountCRD() Manifest {
	type object = config.Object
	return Manifest{ID: "13-talos-service-account-crd", Objects: []object{customResourceDefinition(
		schema.GroupVersionResource{Group: constants.ServiceAccountResourceGroup, Version: constants.ServiceAccountResourceVersion, Resource: constants.ServiceAccountResourcePlural},
		"Namespaced",
		object{"kind": constants.ServiceAccountResourceKind, "singular": constants.ServiceAccountResourceSingular, "shortNames": []any{constants.ServiceAccountResourceShortName}},
		objectSchema(object{
			"spec":   objectSchema(object{"roles": object{"type": "array", "items": textSchema}}),
			"status": objectSchema(object{"failureReason": textSchema}),
		}),
		[2]string{"Roles", ".spec.roles"}, [2]string{"Failure", ".status.failureReason"},
	)}}
}
