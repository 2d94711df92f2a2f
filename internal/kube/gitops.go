package kube

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// HelmFieldManager is the name that the writes of Helm's command line are recorded under.
const HelmFieldManager = "helm"

// trackingKeys are the labels and annotations by which tools recognise their objects.
var trackingKeys = []struct{ key, tool string }{
	{"kustomize.toolkit.fluxcd.io/name", "Flux"},
	{"helm.toolkit.fluxcd.io/name", "Flux"},
	{"argocd.argoproj.io/tracking-id", "Argo CD"},
	{"argocd.argoproj.io/instance", "Argo CD"},
}

// GitOpsTool returns "Flux" or "Argo CD" if that tool manages an object. isOwn tells of a label or
// annotation whether it came with the caller's own text for the object, and so proves nothing.
func GitOpsTool(live metav1.Object, isOwn func(key string) bool) string {
	for _, tracking := range trackingKeys {
		if HasKey(live, tracking.key) && !isOwn(tracking.key) {
			return tracking.tool
		}
	}
	// Flux's field managers prove nothing: they also write to the objects that merely configure it.
	if WrittenBy(live, "argocd-controller") {
		return "Argo CD"
	}
	return ""
}

// HasKey reports whether an object has a label or an annotation.
func HasKey(object metav1.Object, key string) bool {
	return object.GetLabels()[key] != "" || object.GetAnnotations()[key] != ""
}

// WrittenBy reports whether a field manager owns a part of an object other than its status.
func WrittenBy(live metav1.Object, manager string) bool {
	return slices.ContainsFunc(live.GetManagedFields(), func(fields metav1.ManagedFieldsEntry) bool {
		return fields.Manager == manager && fields.Subresource == ""
	})
}
