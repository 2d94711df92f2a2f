package manifests

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tholepin/thole/internal/kube"
)

// ownManagers are the field managers that write what a machine config says: the agent, Talos, and "talosctl upgrade-k8s".
var ownManagers = sets.New(kube.FieldManager, "talos", "talosctl")

const (
	helm                 = "Helm"
	helmRelease          = "meta.helm.sh/release-name"
	helmReleaseNamespace = "meta.helm.sh/release-namespace"
)

// trackingKeys are the labels and annotations by which tools recognise their objects.
var trackingKeys = []struct{ key, tool string }{
	{"kustomize.toolkit.fluxcd.io/name", "Flux"},
	{"helm.toolkit.fluxcd.io/name", "Flux"},
	{"argocd.argoproj.io/tracking-id", "Argo CD"},
	{"argocd.argoproj.io/instance", "Argo CD"},
	{helmRelease, helm},
}

// toolManagers are the tools' field managers. Flux's are left out: they always set a
// tracking key, and they also write to the objects that merely configure them.
var toolManagers = map[string]string{"helm": helm, "argocd-controller": "Argo CD"}

// managedBy names the tool that manages an object, if one does. A tracking key that came
// from the manifest does not count: many manifests are the output of "helm template".
func managedBy(live metav1.Object) string {
	for _, tracking := range trackingKeys {
		if (live.GetLabels()[tracking.key] != "" || live.GetAnnotations()[tracking.key] != "") && !setByConfig(live, tracking.key) {
			return tracking.tool
		}
	}
	for _, fields := range live.GetManagedFields() {
		if tool := toolManagers[fields.Manager]; tool != "" && fields.Subresource == "" {
			return tool
		}
	}
	return ""
}

// setByConfig reports whether a label or annotation was set by a machine config and nothing else.
func setByConfig(live metav1.Object, key string) bool {
	ours := false
	for _, fields := range live.GetManagedFields() {
		var owned struct {
			Metadata struct {
				Labels      map[string]any `json:"f:labels"`
				Annotations map[string]any `json:"f:annotations"`
			} `json:"f:metadata"`
		}
		if text, err := json.Marshal(fields.FieldsV1); err != nil || json.Unmarshal(text, &owned) != nil {
			continue
		}
		if owned.Metadata.Labels["f:"+key] != nil || owned.Metadata.Annotations["f:"+key] != nil {
			if ours = ownManagers.Has(fields.Manager); !ours {
				return false
			}
		}
	}
	return ours
}

// isAdopted reports whether something other than a machine config made the object.
func isAdopted(live metav1.Object) bool {
	return live.GetAnnotations()[adoptedKey] != "" ||
		!slices.ContainsFunc(live.GetManagedFields(), func(fields metav1.ManagedFieldsEntry) bool { return ownManagers.Has(fields.Manager) }) &&
			live.GetAnnotations()[digestKey] == ""
}
