package netpolicy

import (
	"encoding/json"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

// listsNamespace has one ConfigMap for each node, named as it is, with its pods under listKey.
const listsNamespace, listKey = "thole-network-policies", "pods.json"

// placedPod is a pod with its name, and that of its Node.
type placedPod struct {
	pod
	name, node string
	// tooLarge keeps it out of its list.
	tooLarge bool
}

// summarize gives no addresses to a pod that policies do not apply to: one on its host's network,
// or one that has ended, whose addresses may be another's by now.
func summarize(object *corev1.Pod) placedPod {
	summary := placedPod{pod: pod{Namespace: object.Namespace, Labels: object.Labels}, name: object.Name, node: object.Spec.NodeName}
	if object.Spec.HostNetwork || object.Status.Phase == corev1.PodSucceeded || object.Status.Phase == corev1.PodFailed {
		return summary
	}
	for _, ip := range object.Status.PodIPs {
		if addr, err := netip.ParseAddr(ip.IP); err == nil {
			summary.Addresses = append(summary.Addresses, addr)
		}
	}
	for _, container := range slices.Concat(object.Spec.InitContainers, object.Spec.Containers) {
		for _, port := range container.Ports {
			if port.Name != "" {
				summary.Ports = append(summary.Ports, namedPort{Name: port.Name, Protocol: port.Protocol, Number: uint16(port.ContainerPort)})
			}
		}
	}
	entry, _ := json.Marshal(summary.pod) // These types always encode.
	summary.tooLarge = len(entry) > maxEntry
	return summary
}

// list is the published pods of one node.
type list struct {
	node, version string
	pods          []pod
}

// readList takes a list that cannot be read for an empty one, which admits nobody and is written again.
func readList(object *corev1.ConfigMap) list {
	read := list{node: object.Name, version: object.ResourceVersion}
	if json.Unmarshal([]byte(object.Data[listKey]), &read.pods) != nil {
		read.pods = nil
	}
	return read
}

// watched is a cache that a controller keeps filled while it asks for that in each pass.
type watched[T metav1.Object, V any] struct {
	*kube.Cache[T, V]
	changes *kube.Subscription[V]
	what    string
	// changed is set when an object has changed, until its reader clears it.
	changed bool
}

func newWatched[T metav1.Object, V any](what string, summarize func(T) V) *watched[T, V] {
	cache := kube.NewCache(summarize)
	return &watched[T, V]{Cache: cache, changes: cache.Subscribe(func(summary V) any { return summary }), what: what}
}

// follow returns nil while the cache is up to date, and otherwise why it is not.
func follow[T metav1.Object, V any, L kube.List](
	p *reconcile.Pass, access resources.Access, into *watched[T, V], filter metav1.ListOptions, source func(kubernetes.Interface) kube.Source[L],
) error {
	into.changed = len(into.changes.Take(p.Wake)) > 0 || into.changed
	watching, err := reconcile.Watch(p, into.what, access, source, filter, into.Cache)
	return reconcile.Until(watching && !into.Expired(), err, into.what)
}

// setting is the ConfigMap that says whether policies are enforced: they are if it exists, unless
// it says otherwise.
type setting struct {
	*watched[*corev1.ConfigMap, bool]
}

func newSetting() setting {
	return setting{newWatched("the ConfigMap "+config.NetworkPoliciesName, func(object *corev1.ConfigMap) bool { return object.Data["enforce"] != "false" })}
}

func (s setting) follow(p *reconcile.Pass, access resources.Access) error {
	return follow(p, access, s.watched, kube.Named(config.NetworkPoliciesName), kube.ConfigMapsIn(metav1.NamespaceSystem))
}

func (s setting) on() bool { return slices.Contains(s.All(), true) }
