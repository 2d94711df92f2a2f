package mesh

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/store"
)

// announcedEntry has the addresses last seen on the Node, for a host that boots
// with another.
const announcedEntry store.Entry[string] = "kubespan-announced"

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
	var err error
	announced := annotation(r, node, constants.NetworkSelfIPsAnnotation)
	if announced != "" {
		err = announcedEntry.Save(disk, announced)
	} else if stored, _ := announcedEntry.Load(disk); stored != nil { // One that is damaged counts as none.
		announced = *stored
	}
	known := strings.Split(announced, ",")
	return slices.DeleteFunc(node.Addresses(), func(addr netip.Addr) bool { return slices.Contains(known, addr.String()) }), err
}
