package render

import (
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	corev1 "k8s.io/api/core/v1"
)

var controlPlaneTaint = corev1.Taint{Key: constants.LabelNodeRoleControlPlane, Effect: corev1.TaintEffectNoSchedule}

// NodeMetadata is what the agent keeps on its Node object.
type NodeMetadata struct {
	Labels, Annotations map[string]string
	Taints              []corev1.Taint
}

// NodeMetadata returns the config's labels, annotations and taints, and those
// that mark a control plane.
func (n Node) NodeMetadata() NodeMetadata {
	metadata := NodeMetadata{Labels: map[string]string{}, Annotations: n.Node.Annotations}
	maps.Copy(metadata.Labels, n.Node.Labels)
	for _, key := range slices.Sorted(maps.Keys(n.Node.Taints)) {
		value, effect, hasValue := strings.Cut(n.Node.Taints[key], ":")
		if !hasValue {
			value, effect = "", value
		}
		metadata.Taints = append(metadata.Taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}

	if n.ControlPlane != nil {
		if !n.ControlPlane.Unlabelled {
			metadata.Labels[constants.LabelNodeRoleControlPlane] = ""
		}
		if _, given := n.Node.Taints[controlPlaneTaint.Key]; !given && !n.ControlPlane.AllowScheduling {
			metadata.Taints = append(metadata.Taints, controlPlaneTaint)
		}
	}
	return metadata
}
