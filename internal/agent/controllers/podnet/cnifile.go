package podnet

import (
	"encoding/json"
	"reflect"
	"slices"
)

// keepChained returns the CNI file to write: the wanted one, followed by the plugins that others,
// such as Istio, have chained to the current one. A file that needs no change keeps its bytes, so
// that its other writer sees no edit.
func keepChained(wanted, current []byte) []byte {
	var next, found map[string]any
	if json.Unmarshal(wanted, &next) != nil || json.Unmarshal(current, &found) != nil {
		return wanted
	}
	typeOf := func(plugin any) string {
		fields, _ := plugin.(map[string]any)
		name, _ := fields["type"].(string)
		return name
	}
	own, _ := next["plugins"].([]any)
	all, _ := found["plugins"].([]any)
	chained := slices.DeleteFunc(slices.Clone(all), func(plugin any) bool {
		return typeOf(plugin) == "" || slices.ContainsFunc(own, func(other any) bool { return typeOf(other) == typeOf(plugin) })
	})
	if len(chained) == 0 {
		return wanted
	}
	if next["plugins"] = append(own, chained...); reflect.DeepEqual(next, found) {
		return current
	}
	text, _ := json.MarshalIndent(next, "", "  ") // It has just come from JSON.
	return append(text, '\n')
}
