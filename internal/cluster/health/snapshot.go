package health

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/tholepin/thole/internal/resources"
)

// reading is a value read from a node, or the error in reading it.
type reading[T any] struct {
	value T
	err   error
}

func (r *reading[T]) set(value T, err error) { r.value, r.err = value, err }

// snapshot is all that a round has read.
type snapshot struct {
	nodes []*node
	kube  kubeState
}

// node is what a round has read from one machine.
type node struct {
	Node
	// target is the address that answered; if none did, attempts says why.
	target   string
	attempts []string
	// object is the machine's Kubernetes Node, or nil.
	object *corev1.Node

	inContainer, unregistered bool
	services                  reading[[]*machine.ServiceInfo]
	memory, disk              reading[uint64]
	status                    reading[*runtime.MachineStatusSpec]
	diagnostics               reading[[]resources.Item[runtime.DiagnosticSpec]]
	// waits say what each of the node's controllers is waiting for. Talos has no such
	// resource, and denies the read.
	waits reading[[]resources.Item[resources.Wait]]
	// ownStatus is the machine's own view of its Node. It is empty if there is no Node.
	ownStatus reading[[]resources.Item[k8s.NodeStatusSpec]]

	// The remaining fields are read only from control planes.
	etcdMembers reading[[]*machine.EtcdMember]
	staticPods  reading[[]resources.Item[k8s.StaticPodStatusSpec]]
	containers  reading[[]*machine.ContainerInfo]
	// disabled has the components and add-ons that the node's config turns off, and
	// pending the add-ons that the node has yet to create.
	disabled, pending map[string]bool
	// configDenied says that the caller may not read what the config turns off.
	configDenied bool
}

// kubeState is what a round has read from Kubernetes. If err is set, every other field
// but server is empty.
type kubeState struct {
	err    error
	server string
	nodes  corev1.NodeList
	pods   corev1.PodList
	proxy  *appsv1.DaemonSet
	dns    *appsv1.Deployment
}

func (s *snapshot) controlPlanes() []*node {
	return slices.DeleteFunc(slices.Clone(s.nodes), func(n *node) bool { return !n.ControlPlane })
}

// machineOf returns the machine that is matched with the named Kubernetes Node, or nil.
func (s *snapshot) machineOf(name string) *node {
	for _, n := range s.nodes {
		if n.object != nil && n.object.Name == name {
			return n
		}
	}
	return nil
}

// matchNodes matches each machine, one to one, with the Node that shares an address
// with it. A Node of the same name is preferred, because a stale Node may still have
// the address.
func (s *snapshot) matchNodes() {
	for _, byName := range []bool{true, false} {
		for i := range s.kube.nodes.Items {
			object := &s.kube.nodes.Items[i]
			for _, n := range s.nodes {
				if n.object == nil && (!byName || n.Name == object.Name) && overlap(n.Addresses, addressesOf(object)) && s.machineOf(object.Name) == nil {
					n.object = object
				}
			}
		}
	}
}

// wait returns the reason of the node's first Wait whose ID contains word.
func (n *node) wait(word string) string {
	for _, wait := range n.waits.value {
		if strings.Contains(wait.ID, word) {
			return wait.Spec.Reason
		}
	}
	return ""
}

// diagnosis returns the message of the node's first Diagnostic about a service's present state.
func (n *node) diagnosis(service string) string {
	for _, diagnostic := range n.diagnostics.value {
		if strings.HasPrefix(diagnostic.ID, service+"-") && !isRejection(diagnostic) && !strings.HasSuffix(diagnostic.ID, resources.DamagedStateSuffix) {
			return diagnostic.Spec.Message
		}
	}
	return ""
}

const nodeSays = "the node says: "

// failures returns the errors that the node's controllers are retrying, root cause first.
func (n *node) failures() []string {
	var reasons []string
	for _, wait := range n.waits.value {
		if wait.Spec.Failing && len(reasons) < 3 {
			reasons = append(reasons, nodeSays+oneLine(wait.Spec.Reason))
		}
	}
	return reasons
}

// addressesOf returns a Node's internal addresses, then its external ones.
func addressesOf(object *corev1.Node) []netip.Addr {
	var addresses []netip.Addr
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		for _, address := range object.Status.Addresses {
			if addr, err := netip.ParseAddr(address.Address); err == nil && address.Type == kind {
				addresses = union(addresses, addr)
			}
		}
	}
	return addresses
}

func overlap[T comparable](a, b []T) bool {
	return slices.ContainsFunc(a, func(item T) bool { return slices.Contains(b, item) })
}

func union(first []netip.Addr, more ...netip.Addr) []netip.Addr {
	all := slices.Clone(first)
	for _, addr := range more {
		if addr = addr.Unmap(); !slices.Contains(all, addr) {
			all = append(all, addr)
		}
	}
	return all
}
