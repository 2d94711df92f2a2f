package netpolicy

import (
	"cmp"
	"context"
	"net/netip"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/nft"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	tableName      = render.PolicyTable
	runtimeTimeout = 10 * time.Second
	// startingPoll is how often containerd is asked for the address of a pod that is starting.
	// The kubelet would report it up to some seconds later, and the pod has no network until then.
	startingPoll = 100 * time.Millisecond
	// startingTime ends that for a pod that cannot start.
	startingTime = 30 * time.Second
)

// enforcedEntry exists while the node enforces policies. It has the ID of the boot whose pods the table is for.
const enforcedEntry store.Entry[string] = "network-policies"

// Runtime knows the addresses that the node's pods have now. A pod's status can name one from
// before a reboot, which may be another pod's by then.
type Runtime interface {
	PodAddresses(context.Context) (map[cri.PodID][]netip.Addr, error)
}

type enforcer struct {
	disk       *store.Store
	claimTable func() error
	runtime    Runtime

	setting    setting
	own        *watched[*corev1.Pod, ownPod]
	lists      *watched[*corev1.ConfigMap, list]
	policies   *watched[*networkingv1.NetworkPolicy, policy]
	namespaces *watched[*corev1.Namespace, namespace]

	// written is nil until this agent has written the table.
	written *nft.PodFilter
	// decided is the filter for the objects as they were last read, and for addresses.
	decided   *nft.PodFilter
	addresses map[cri.PodID][]netip.Addr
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
// until it has found out whether that is so. claimTable records the table as a change to the host.
func Enforce(disk *store.Store, claimTable func() error, runtime Runtime) reconcile.Controller {
	e := &enforcer{
		disk: disk, claimTable: claimTable, runtime: runtime,
		setting: newSetting(),
		own:     newWatched("this node's pods", summarizeOwn),
		lists:   newWatched("the other nodes' pods", readList),
		policies: newWatched("the NetworkPolicies", func(object *networkingv1.NetworkPolicy) policy {
			return policy{namespace: object.Namespace, spec: object.Spec}
		}),
		namespaces: newWatched("the Namespaces", func(object *corev1.Namespace) namespace { return namespace{name: object.Name, labels: object.Labels} }),
	}
	return reconcile.Controller{
		Name: "network-policy", Inputs: resources.NodeAnd(resources.KubeAccess, resources.Boot, resources.ServiceStatuses.ID(render.ContainerdService)),
		Outputs: []resources.Ref{resources.PolicyEnforcement}, Reconcile: e.reconcile,
	}
}

func (e *enforcer) reconcile(ctx context.Context, p *reconcile.Pass) error {
	node, access := resources.Node(p), resources.KubeAccess.Get(p)
	lastBoot, err := enforcedEntry.Load(e.disk)
	if err != nil {
		return err
	}
	if node == nil || !node.MayRunPodNetwork() || node.Kubelet.SkipRegistration {
		e.setting.Clear()
		return e.turnOff(lastBoot != nil)
	}
	notCurrent := reconcile.Waiting("the credentials for the Kubernetes API")
	if access != nil {
		notCurrent = e.setting.follow(p, *access)
	}
	// Until the cluster says otherwise, the node does as it did before the agent, or the host, started.
	enforced := lastBoot != nil
	switch {
	case e.setting.Complete() && !e.setting.on(),
		// Control planes that run Talos, or an older Thole, let no node read the ConfigMap.
		!e.setting.Complete() && !enforced && (apierrors.IsForbidden(notCurrent) || resources.PolicyEnforcement.Get(p) != nil):
		resources.PolicyEnforcement.Put(p, resources.Enforcement{})
		return e.turnOff(lastBoot != nil)
	case !e.setting.Complete() && !enforced:
		// The pod network reports the wait.
		return nil
	}

	var filter *nft.PodFilter
	if access != nil {
		filter, notCurrent = e.decide(ctx, p, *access, node.Name())
	}
	p.Unfinished(notCurrent)
	// Turning policies on must not cut off every pod until they are known. A pod network that has not begun waits.
	if filter == nil && !enforced {
		return nil
	}
	p.Unfinished(reconcile.WakeOn(p, "tables", nft.WatchTables))
	boot := resources.Boot.Get(p).ID
	sameBoot := enforced && *lastBoot == boot
	if err := e.write(filter, sameBoot); err != nil {
		return err
	}
	if !sameBoot {
		p.Unfinished(enforcedEntry.Save(e.disk, boot))
	}
	resources.PolicyEnforcement.Put(p, resources.Enforcement{On: true})
	return nil
}

func (e *enforcer) turnOff(recorded bool) error {
	e.written, e.decided = nil, nil
	e.own.Clear()
	e.lists.Clear()
	e.policies.Clear()
	e.namespaces.Clear()
	if !recorded && !nft.Exists(tableName) {
		return nil
	}
	if err := nft.Remove(tableName); err != nil {
		return err
	}
	return enforcedEntry.Remove(e.disk)
}

// write takes nil if the filter is not known. The last one of this boot then stays, or else one that admits nothing.
func (e *enforcer) write(filter *nft.PodFilter, sameBoot bool) error {
	if nft.Exists(tableName) && (filter == nil && sameBoot || filter != nil && reflect.DeepEqual(filter, e.written)) {
		return nil
	}
	filter = cmp.Or(filter, e.written, &nft.PodFilter{Bridge: render.PodBridge})
	if err := e.claimTable(); err != nil {
		return err
	}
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
		follow(p, access, e.lists, metav1.ListOptions{LabelSelector: listLabel}, kube.ConfigMapsIn(listsNamespace)),
		follow(p, access, e.own, metav1.ListOptions{FieldSelector: "spec.nodeName=" + nodeName}, kube.AllPods),
	); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()
	addresses, err := e.runtime.PodAddresses(ctx)
	if err != nil {
		return nil, err
	}
	local := e.localPods(p, addresses)
	if e.decided != nil && !cmp.Or(e.policies.changed, e.namespaces.changed, e.lists.changed, e.own.changed) && reflect.DeepEqual(addresses, e.addresses) {
		return e.decided, nil
	}
	e.policies.changed, e.namespaces.changed, e.lists.changed, e.own.changed = false, false, false, false
	state := cluster{local: local, policies: e.policies.All(), namespaces: e.namespaces.All()}
	for _, other := range e.lists.All() {
		if other.node != nodeName {
			state.remote = append(state.remote, other.pods...)
		}
	}
	e.decided, e.addresses = &nft.PodFilter{Bridge: render.PodBridge}, addresses
	e.decided.Egress, e.decided.Ingress = compile(state)
	return e.decided, nil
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
