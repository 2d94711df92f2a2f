package render

import (
	"github.com/siderolabs/talos/pkg/machinery/constants"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

// talosAccountCRD returns the definition of Talos's ServiceAccount resource. It is untyped,
// as its Go type would add a dependency for one object.
func talosAccountCRD() Manifest {
	type object = config.Object
	text := object{"type": "string"}
	having := func(properties object) object { return object{"type": "object", "properties": properties} }
	return Manifest{ID: "13-talos-service-account-crd", Objects: []object{{
		"apiVersion": "apiextensions.k8s.io/v1",
		"kind":       "CustomResourceDefinition",
		"metadata":   object{"name": constants.ServiceAccountResourcePlural + "." + constants.ServiceAccountResourceGroup},
		"spec": object{
			"group": constants.ServiceAccountResourceGroup,
			"scope": "Namespaced",
			"names": object{
				"kind":       constants.ServiceAccountResourceKind,
				"singular":   constants.ServiceAccountResourceSingular,
				"plural":     constants.ServiceAccountResourcePlural,
				"shortNames": []any{constants.ServiceAccountResourceShortName},
			},
			"versions": []any{object{
				"name": constants.ServiceAccountResourceVersion, "served": true, "storage": true,
				"subresources": object{"status": object{}},
				"schema": object{"openAPIV3Schema": having(object{
					"spec":   having(object{"roles": object{"type": "array", "items": text}}),
					"status": having(object{"failureReason": text}),
				})},
				"additionalPrinterColumns": []any{
					object{"name": "Roles", "type": "string", "jsonPath": ".spec.roles"},
					object{"name": "Failure", "type": "string", "jsonPath": ".status.failureReason"},
				},
			}},
		},
	}}}
}
