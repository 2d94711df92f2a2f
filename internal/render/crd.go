package render

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tholepin/thole/internal/config"
)

var textSchema = config.Object{"type": "string"}

func objectSchema(properties config.Object) config.Object {
	return config.Object{"type": "object", "properties": properties}
}

// customResourceDefinition returns a CRD with one version and a status. Columns are pairs of a
// heading and a JSONPath. It is untyped, as its Go type would add a dependency to this package.
func customResourceDefinition(resource schema.GroupVersionResource, scope string, names, root config.Object, columns ...[2]string) config.Object {
	type object = config.Object
	names["plural"] = resource.Resource
	var printed []any
	for _, column := range columns {
		printed = append(printed, object{"name": column[0], "type": "string", "jsonPath": column[1]})
	}
	return ToObject(object{
		"apiVersion": "apiextensions.k8s.io/v1",
		"kind":       "CustomResourceDefinition",
		"metadata":   object{"name": resource.GroupResource().String()},
		"spec": object{"group": resource.Group, "scope": scope, "names": names, "versions": []any{object{
			"name": resource.Version, "served": true, "storage": true, "subresources": object{"status": object{}},
			"schema": object{"openAPIV3Schema": root}, "additionalPrinterColumns": printed,
		}}},
	})
}
