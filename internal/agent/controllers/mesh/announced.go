package mesh

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// announcedEntry has the addresses last seen on the Node, for a host that boots
// with another.
const announcedEntry store.Entry[announced] = "kubespan-announced"

type announced struct {
	Annotation string `json:"annotation"`
	// Held are those of its addresses that the host has not traded for another since.
	Held []string `json:"held"`
}

// annotation returns one of the own Node's, or "" if there is none or it is unknown.
func annotation(r resources.Reader, node *render.Node, key string) string {
	if node == nil {
		return ""
	}
	if status := resources.NodeStatuses.ID(node.Name()).Get(r); status != nil {
		return status.Annotations[key]
	}
	return ""
}

// unannounced returns the node's addresses that the Kubernetes registry does not
// have yet. Peers drop what comes from them through the tunnel, so a host whose
// address has changed could never say so, although its peers stay up.
func unannounced(r resources.Reader, disk *store.Store, node *render.Node) ([]netip.Addr, error) {
	if !node.Discovery.Kubernetes {
		return nil, announcedEntry.Remove(disk)
	}
	// Peers forget a node that has lost one of these, and take nothing from it.
	if status := resources.NodeStatuses.ID(node.Name()).Get(r); status != nil && node.Discovery.Service == "" {
		needed := []string{constants.ClusterNodeIDAnnotation, constants.NetworkSelfIPsAnnotation, constants.KubeSpanPublicKeyAnnotation}
		if slices.ContainsFunc(needed, func(key string) bool { return status.Annotations[key] == "" }) {
			return node.Addresses(), announcedEntry.Remove(disk)
		}
	}
	var last announced
	if stored, _ := announcedEntry.Load(disk); stored != nil { // One that is damaged counts as none.
		last = *stored
	}
	if text := annotation(r, node, constants.NetworkSelfIPsAnnotation); text != "" && text != last.Annotation {
		last = announced{Annotation: text, Held: strings.Split(text, ",")}
	}
	var held []string
	var fresh []netip.Addr
	for _, addr := range node.Addresses() {
		if slices.Contains(last.Held, addr.String()) {
			held = append(held, addr.String())
		} else {
			fresh = append(fresh, addr)
		}
	}
	// The watch of the Node ends with the old address, so if that one comes back,
	// the annotation that is known here may be out of date.
	if len(fresh) > 0 {
		last.Held = held
	}
	return fresh, announcedEntry.Save(disk, last)
}
