package render

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// PruneAnnotation lets the user decide, with "true" or "false", whether an object is
// deleted when it leaves the manifests.
const PruneAnnotation = "thole.dev/prune"

// DeletingLosesData reports whether deleting an object of a kind takes data with it. Such
// an object is pruned only if its annotation says so.
func DeletingLosesData(kind schema.GroupKind) bool {
	return slices.Contains([]schema.GroupKind{
		{Kind: "Namespace"}, {Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}, {Kind: "PersistentVolume"}, {Kind: "PersistentVolumeClaim"},
	}, kind)
}
