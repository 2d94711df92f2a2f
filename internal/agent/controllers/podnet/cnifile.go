package podnet

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"slices"

	"github.com/tholepin/thole/internal/paths"
)

type (
	cniList struct {
		Version string      `json:"cniVersion"`
		Name    string      `json:"name"`
		Plugins []cniPlugin `json:"plugins"`
	}
	cniPlugin struct {
		Type           string          `json:"type"`
		Bridge         string          `json:"bridge,omitempty"`
		MTU            int             `json:"mtu,omitempty"`
		DefaultGateway bool            `json:"isDefaultGateway,omitempty"`
		ForceAddress   bool            `json:"forceAddress,omitempty"`
		Hairpin        bool            `json:"hairpinMode,omitempty"`
		IPAM           *cniIPAM        `json:"ipam,omitempty"`
		Capabilities   map[string]bool `json:"capabilities,omitempty"`
	}
	cniIPAM struct {
		Type    string       `json:"type"`
		DataDir string       `json:"dataDir"`
		Ranges  [][]cniRange `json:"ranges"`
	}
	cniRange struct {
		Subnet netip.Prefix `json:"subnet"`
	}
)

func cniConfig(subnets []netip.Prefix, mtu int) []byte {
	// Address leases are kept under /run, so they end with the boot as the pods do. On disk, a
	// power cut would leak them.
	ipam := &cniIPAM{Type: "host-local", DataDir: paths.Run + "/ipam"}
	for _, subnet := range subnets {
		ipam.Ranges = append(ipam.Ranges, []cniRange{{Subnet: subnet}})
	}
	text, _ := json.MarshalIndent(cniList{Version: "1.0.0", Name: "thole", Plugins: []cniPlugin{
		{Type: "bridge", Bridge: bridgeName, MTU: mtu, DefaultGateway: true, ForceAddress: true, Hairpin: true, IPAM: ipam},
		{Type: "portmap", Capabilities: map[string]bool{"portMappings": true}},
	}}, "", "  ") // These types always encode.
	return append(text, '\n')
}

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
