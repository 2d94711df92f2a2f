package render

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tholepin/thole/internal/config"
)

// MachinePod is one of the config's own static pods.
type MachinePod struct {
	// ID is "<namespace>-<name>".
	ID string
	// Pod is as the user wrote it.
	Pod config.Object
}

// MachinePods returns the config's static pods, without those that it refuses.
func (n Node) MachinePods() ([]MachinePod, config.Findings) {
	var (
		pods     []MachinePod
		findings config.Findings
	)
	for i, object := range n.Pods {
		field := fmt.Sprintf("machine.pods[%d]", i)
		var pod corev1.Pod
		if err := Decode(object, &pod); err != nil {
			findings.Refuse(field, "%v", err)
			continue
		}
		pod.Namespace = cmp.Or(pod.Namespace, metav1.NamespaceDefault)
		id := pod.Namespace + "-" + pod.Name

		switch problem := podProblem(&pod); {
		case problem != "":
			findings.Refuse(field, "%s", problem)
		case slices.Contains(Components, id) || pod.Namespace == metav1.NamespaceSystem && slices.Contains(Components, pod.Name):
			findings.Refuse(field, "the name %s belongs to the control plane", pod.Name)
		case slices.ContainsFunc(pods, func(other MachinePod) bool { return other.ID == id }):
			findings.Refuse(field, "another pod is already called %s", id)
		default:
			pods = append(pods, MachinePod{ID: id, Pod: ToObject(object)})
		}
	}
	return pods, findings
}

// podProblem finds the common reasons for which a kubelet refuses a static pod.
// It cannot find all, which is why these pods reach the kubelet one by one.
func podProblem(pod *corev1.Pod) string {
	switch {
	case pod.APIVersion != "v1" || pod.Kind != "Pod":
		return "must have apiVersion v1 and kind Pod"
	case len(validation.IsDNS1123Subdomain(pod.Name)) > 0:
		return fmt.Sprintf("metadata.name %q must be lower-case letters, digits, dashes and dots", pod.Name)
	case len(validation.IsDNS1123Label(pod.Namespace)) > 0:
		return fmt.Sprintf("metadata.namespace %q must be lower-case letters, digits and dashes", pod.Namespace)
	case len(pod.Spec.Containers) == 0:
		return "spec.containers is empty"
	case pod.Spec.ServiceAccountName != "":
		return "a static pod cannot use a service account"
	}

	volumes := map[string]bool{}
	for _, volume := range pod.Spec.Volumes {
		if volume.Secret != nil || volume.ConfigMap != nil || volume.PersistentVolumeClaim != nil {
			return fmt.Sprintf("volume %q: a static pod cannot use Secrets, ConfigMaps or claims", volume.Name)
		}
		volumes[volume.Name] = true
	}
	names := map[string]bool{}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if len(validation.IsDNS1123Label(container.Name)) > 0 || names[container.Name] {
			return fmt.Sprintf("container name %q must be unique, and lower-case letters, digits and dashes", container.Name)
		}
		names[container.Name] = true
		if container.Image == "" {
			return fmt.Sprintf("container %q has no image", container.Name)
		}
		for _, mount := range container.VolumeMounts {
			if !volumes[mount.Name] {
				return fmt.Sprintf("container %q mounts volume %q, which spec.volumes does not have", container.Name, mount.Name)
			}
		}
	}
	return ""
}
