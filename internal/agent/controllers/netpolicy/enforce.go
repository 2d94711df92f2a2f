package netpolicy

import (
	"cmp"
	"context"
	"net/netip"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/nft"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	owner     = "network-policy"
	tableName = "thole-policies"
	// startingPoll is how often containerd is asked for the address of a pod that is starting.
	// The kubelet would report it up to some seconds later, and the pod has no network until then.
	startingPoll = 100 * time.Millisecond
	// startingTime ends that for a pod that cannot start.
	startingTime = 30 * time.Second
)

// Runtime knows the addresses that the node's pods have now. A pod's status can name one from
// before a reboot, which may be another pod's by then.
type Runtime interface {
	PodAddresses(context.Context) (map[cri.PodID][]netip.Addr, error)
}

type enforcer struct {
	hostLedger *ledger.Ledger
	runtime    Runtime

	on         watched[*corev1.ConfigMap, struct{}]
	own        watched[*corev1.Pod, ownPod]
	lists      watched[*corev1.ConfigMap, list]
	policies   watched[*networkingv1.NetworkPolicy, policy]
	namespaces watched[*corev1.Namespace, namespace]

	// written is nil until this agent has written the table.
	written *nft.PodFilter
	// awaited has when each pod was first seen to lack an address.
	awaited map[cri.PodID]time.Time
}

type ownPod struct {
	pod
	id cri.PodID
	// needsAddress is set for a pod that runs, or is to run, on the pod network.
	needsAddress bool
}

func summarizeOwn(object *corev1.Pod) ownPod {
	summary := ownPod{pod: summarize(object).pod, id: cri.PodID{Namespace: object.Namespace, Name: object.Name, UID: string(object.UID)}}
	summary.needsAddress = !object.Spec.HostNetwork && object.Status.Phase != corev1.PodSucceeded && object.Status.Phase != corev1.PodFailed
	// containerd knows a static pod by the UID that the kubelet has given it.
	if own := object.Annotations[corev1.MirrorPodAnnotationKey]; own != "" {
		summary.id.UID = own
	}
	return summary
}

// Enforce keeps this node's filter, if the cluster has turned policies on. The pod network waits
// until it has found out whether that is so.
func Enforce(hostLedger *ledger.Ledger, runtime Runtime) reconcile.Controller {
	e := &enforcer{
		hostLedger: hostLedger, runtime: runtime,
		on:    newWatched("the ConfigMap "+config.NetworkPoliciesName, func(*corev1.ConfigMap) struct{} { return struct{}{} }),
		own:   newWatched("this node's pods", summarizeOwn),
		lists: newWatched("the other nodes' pods", readList),
		policies: newWatched("the NetworkPolicies", func(object *networkingv1.NetworkPolicy) policy {
			return policy{namespace: object.Namespace, spec: object.Spec}
		}),
		namespaces: newWatched("the Namespaces", func(object *corev1.Namespace) namespace { return namespace{name: object.Name, labels: object.Labels} }),
	}
	return reconcile.Controller{
		Name: owner, Inputs: resources.NodeAnd(resources.KubeAccess, resources.ServiceStatuses.ID(render.ContainerdService)),
		Outputs: []resources.Ref{resources.PolicyEnforcement}, Reconcile: e.reconcile,
	}
}

func (e *enforcer) reconcile(ctx context.Context, p *reconcile.Pass) error {
	node, access := resources.Node(p), resources.KubeAccess.Get(p)
	if node == nil || !node.MayRunPodNetwork() || node.Kubelet.SkipRegistration {
		e.on.Clear()
		return e.turnOff()
	}
	behind := reconcile.Waiting("the credentials for the Kubernetes API")
	if access != nil {
		behind = follow(p, *access, e.on, onlyTheSwitch, configMapsIn(metav1.NamespaceSystem))
	}
	// Until the cluster says otherwise, the node does as it did before the agent, or the host, started.
	enforced := slices.ContainsFunc(e.hostLedger.Records(), func(record ledger.Record) bool { return record.Owner == owner })
	switch {
	case e.on.Complete() && len(e.on.All()) == 0,
		// Control planes that run Talos, or an older Thole, let no node read the ConfigMap.
		!e.on.Complete() && !enforced && (apierrors.IsForbidden(behind) || resources.PolicyEnforcement.Get(p) != nil):
		resources.PolicyEnforcement.Put(p, resources.Enforcement{})
		return e.turnOff()
	case !e.on.Complete() && !enforced:
		// The pod network reports the wait.
		return nil
	}

	var filter *nft.PodFilter
	if access != nil {
		filter, behind = e.decide(ctx, p, *access, node.Name())
	}
	// Turning policies on must not cut off every pod until they are known.
	if filter == nil && !enforced {
		return behind
	}
	p.Unfinished(behind)
	p.Unfinished(reconcile.WakeOn(p, "tables", nft.WatchTables))
	if err := e.hostLedger.Converge(owner, ledger.Change{Kind: ledger.Table, Name: tableName}); err != nil {
		return err
	}
	if err := e.write(filter); err != nil {
		return err
	}
	resources.PolicyEnforcement.Put(p, resources.Enforcement{On: true})
	return nil
}

func (e *enforcer) turnOff() error {
	e.written = nil
	e.own.Clear()
	e.lists.Clear()
	e.policies.Clear()
	e.namespaces.Clear()
	return e.hostLedger.Converge(owner)
}

// write takes nil if the filter is not known. The last one then stays, or else one that admits nothing.
func (e *enforcer) write(filter *nft.PodFilter) error {
	if nft.Exists(tableName) && (filter == nil || reflect.DeepEqual(filter, e.written)) {
		return nil
	}
	filter = cmp.Or(filter, e.written, &nft.PodFilter{Bridge: render.PodBridge})
	if err := filter.Write(tableName); err != nil {
		return err
	}
	e.written = filter
	return nil
}

// decide returns no filter while any watch is behind: a new pod could otherwise be opened without a new policy.
func (e *enforcer) decide(ctx context.Context, p *reconcile.Pass, access resources.Access, nodeName string) (*nft.PodFilter, error) {
	if err := cmp.Or(
		follow(p, access, e.policies, metav1.ListOptions{}, allPolicies),
		follow(p, access, e.namespaces, metav1.ListOptions{}, func(client kubernetes.Interface) kube.Source[*corev1.NamespaceList] {
			return client.CoreV1().Namespaces()
		}),
		follow(p, access, e.lists, metav1.ListOptions{LabelSelector: listLabel}, configMapsIn(listsNamespace)),
		follow(p, access, e.own, metav1.ListOptions{FieldSelector: "spec.nodeName=" + nodeName}, allPods),
	); err != nil {
		return nil, err
	}
	addresses, err := e.runtime.PodAddresses(ctx)
	if err != nil {
		return nil, err
	}
	state := cluster{local: e.localPods(p, addresses), policies: e.policies.All(), namespaces: e.namespaces.All()}
	for _, other := range e.lists.All() {
		if other.node != nodeName {
			state.remote = append(state.remote, other.pods...)
		}
	}
	filter := &nft.PodFilter{Bridge: render.PodBridge}
	filter.Egress, filter.Ingress = compile(state)
	return filter, nil
}

// localPods gives the node's pods their addresses, and asks for another pass while one is starting.
func (e *enforcer) localPods(p *reconcile.Pass, addresses map[cri.PodID][]netip.Addr) (local []pod) {
	awaited := map[cri.PodID]time.Time{}
	for _, own := range e.own.All() {
		if own.Addresses = addresses[own.id]; len(own.Addresses) > 0 {
			local = append(local, own.pod)
		} else if own.needsAddress {
			if awaited[own.id] = cmp.Or(e.awaited[own.id], time.Now()); time.Since(awaited[own.id]) < startingTime {
				p.After(startingPoll)
			} else {
				p.After(time.Second)
			}
		}
	}
	e.awaited = awaited
	return local
}

func allPolicies(client kubernetes.Interface) kube.Source[*networkingv1.NetworkPolicyList] {
	return client.NetworkingV1().NetworkPolicies(metav1.NamespaceAll)
}
