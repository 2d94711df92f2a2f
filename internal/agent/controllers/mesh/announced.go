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

// announcedEntry stores the addresses last seen in the Node's annotation, so that a host that boots
// with a new address can tell that it is new.
const announcedEntry store.Entry[announced] = "kubespan-announced"

type announced struct {
	Annotation string `json:"annotation"`
	// Current are the annotation's addresses that the host has not replaced since.
	Current []string `json:"held"`
}

// annotation returns an annotation of this node's Node, or "" if it is absent or the Node is not
// known.
func annotation(r resources.Reader, node *render.Node, key string) string {
	if node == nil {
		return ""
	}
	if status := resources.NodeStatuses.ID(node.Name()).Get(r); status != nil {
		return status.Annotations[key]
	}
	return ""
}

// unannounced returns the node's addresses that are not yet in its Node's annotations. Traffic from
// them must bypass the tunnel: peers drop tunnelled packets from an unknown source, so the node
// could otherwise never announce a new address.
func unannounced(r resources.Reader, disk *store.Store, node *render.Node) ([]netip.Addr, error) {
	if !node.Discovery.Kubernetes {
		return nil, announcedEntry.Remove(disk)
	}
	// Peers drop a node that lacks one of these annotations, so none of its addresses counts as
	// announced.
	if status := resources.NodeStatuses.ID(node.Name()).Get(r); status != nil && node.Discovery.Service == "" {
		needed := []string{constants.ClusterNodeIDAnnotation, constants.NetworkSelfIPsAnnotation, constants.KubeSpanPublicKeyAnnotation}
		if slices.ContainsFunc(needed, func(key string) bool { return status.Annotations[key] == "" }) {
			return node.Addresses(), announcedEntry.Remove(disk)
		}
	}
	var last announced
	if stored, _ := announcedEntry.Load(disk); stored != nil { // A damaged entry counts as missing.
		last = *stored
	}
	if text := annotation(r, node, constants.NetworkSelfIPsAnnotation); text != "" && text != last.Annotation {
		last = announced{Annotation: text, Current: strings.Split(text, ",")}
	}
	var current []string
	var fresh []netip.Addr
	for _, addr := range node.Addresses() {
		if slices.Contains(last.Current, addr.String()) {
			current = append(current, addr.String())
		} else {
			fresh = append(fresh, addr)
		}
	}
	// Forget a replaced address. The watch of the Node broke when it went, so if it comes back, the
	// cached annotation may be out of date.
	if len(fresh) > 0 {
		last.Current = current
	}
	return fresh, announcedEntry.Save(disk, last)
}
