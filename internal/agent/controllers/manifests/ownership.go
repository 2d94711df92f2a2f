package manifests

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"

	"github.com/tholepin/thole/internal/kube"
)

// isOwnManager reports whether a field manager writes what a machine config says: the agent, Talos,
// or "talosctl upgrade-k8s", whose plain updates go by the name of its file.
func isOwnManager(name string) bool {
	return name == kube.FieldManager || name == "talos" || strings.HasPrefix(name, "talosctl")
}

// claimFieldsPatch returns the patch that gives the agent all fields that a machine config has set,
// or nil if it has them. Server-side apply removes only fields that no other manager shares.
func claimFieldsPatch(live *unstructured.Unstructured) ([]byte, error) {
	entries, others := live.GetManagedFields(), sets.New[string]()
	for i, fields := range entries {
		isAgentsApply := fields.Manager == kube.FieldManager && fields.Operation == metav1.ManagedFieldsOperationApply
		if isOwnManager(fields.Manager) && fields.Subresource == "" && !isAgentsApply {
			// csaupgrade merges only updates, and only one for each name.
			entries[i].Manager, entries[i].Operation = fmt.Sprint(fields.Manager, "#", i), metav1.ManagedFieldsOperationUpdate
			others.Insert(entries[i].Manager)
		}
	}
	renamed := shallowCopy(live.Object)
	renamed.SetManagedFields(entries)
	return csaupgrade.UpgradeManagedFieldsPatch(renamed, others, kube.FieldManager)
}

const (
	helm                 = "Helm"
	helmRelease          = "meta.helm.sh/release-name"
	helmReleaseNamespace = "meta.helm.sh/release-namespace"
)

// managedBy names the tool that manages an object, if one does. A label or annotation that came
// from the manifest does not count: many manifests are the output of "helm template".
func managedBy(live metav1.Object) string {
	if tool := kube.GitOpsTool(live, func(key string) bool { return setByConfig(live, key) }); tool != "" {
		return tool
	}
	if live.GetAnnotations()[helmRelease] != "" && !setByConfig(live, helmRelease) || kube.WrittenBy(live, kube.HelmFieldManager) {
		return helm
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
			if ours = isOwnManager(fields.Manager); !ours {
				return false
			}
		}
	}
	return ours
}

// isAdopted reports whether something other than a machine config made the object.
func isAdopted(live metav1.Object) bool {
	return live.GetAnnotations()[adoptedKey] != "" ||
		!slices.ContainsFunc(live.GetManagedFields(), func(fields metav1.ManagedFieldsEntry) bool { return isOwnManager(fields.Manager) }) &&
			live.GetAnnotations()[digestKey] == ""
}
