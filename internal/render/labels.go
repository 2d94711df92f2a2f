package render

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	kubeletapis "k8s.io/kubelet/pkg/apis"

	"github.com/tholepin/thole/internal/config"
)

// checkKubeletLabels refuses the values of --node-labels that would make the kubelet exit.
func (n Node) checkKubeletLabels(findings *config.Findings) {
	const field = "machine.kubelet.extraArgs.node-labels"
	for _, label := range splitList(argValues(n.Kubelet.ExtraArgs, "node-labels")...) {
		key, value, hasValue := strings.Cut(label, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		switch problems := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); {
		case !hasValue:
			findings.Refuse(field, "%q is not KEY=VALUE; labels are easier to give in machine.nodeLabels", label)
		case len(problems) > 0:
			findings.Refuse(field, "%q is not a label: %s", label, problems[0])
		case !reservedLabel(key) || kubeletapis.IsKubeletLabel(key):
		case n.ControlPlane != nil:
			findings.Refuse(field, "the kubelet may not give itself the label %s; put it in machine.nodeLabels", key)
		default:
			findings.Refuse(field, "the kubelet may not give itself the label %s; machine.nodeLabels can set it on a control plane, and 'kubectl label node' on a worker", key)
		}
	}
}

// reservedLabel reports whether a label is in one of Kubernetes's own namespaces.
func reservedLabel(key string) bool {
	namespace, _, hasNamespace := strings.Cut(key, "/")
	return hasNamespace && (strings.HasSuffix("."+namespace, ".kubernetes.io") || strings.HasSuffix("."+namespace, ".k8s.io"))
}
