package podnet

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/links"
	"github.com/tholepin/thole/internal/host/nft"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	owner = "pod-network"
	// repairPeriod is how often the network is checked, to restore what a network manager or a
	// firewall reload has removed.
	repairPeriod = 10 * time.Second
	// repairPerNode lengthens that in a large cluster, so that the checks take the same share of a core.
	repairPerNode = 20 * time.Millisecond
)

// policyTable is written by another controller. It is recorded as a part of the pod network so that
// an earlier release, which would never update it, removes it.
var policyTable = ledger.Change{Kind: ledger.Table, Name: render.PolicyTable}

// ClaimPolicyTable records the table of the NetworkPolicies, which is written before the rest of the network.
func ClaimPolicyTable(hostLedger *ledger.Ledger) error { return hostLedger.Apply(owner, policyTable) }

type network struct {
	hostLedger *ledger.Ledger
	nodes      *kube.Nodes
	changes    *kube.Subscription[kube.Node]
	claims     kube.SubnetClaims

	flannel        *kube.Cache[*corev1.Pod, bool]
	flannelChanges *kube.Subscription[bool]
	filtered       nft.VXLANFilter
	masqueraded    []netip.Prefix

	// applied is what the host has, if that has no conflict or error. Until repairAt, a Node's change
	// is then made by itself.
	applied  *plan
	repairAt time.Time
}

// Controller runs the pod network while the config asks for flannel.
func Controller(hostLedger *ledger.Ledger, nodes *kube.Nodes) reconcile.Controller {
	n := &network{hostLedger: hostLedger, nodes: nodes, flannel: kube.NewCache(isFlannel)}
	n.changes = nodes.Subscribe(func(node kube.Node) any { return []any{node.UID, node.Addresses, node.PodCIDRs, wantsRoutes(node)} })
	n.flannelChanges = n.flannel.Subscribe(func(is bool) any { return is })
	return reconcile.Controller{
		Name: owner, Inputs: resources.NodeAnd(resources.KubeAccess, resources.PolicyEnforcement), Outputs: []resources.Ref{resources.Diagnostics}, Reconcile: n.reconcile,
	}
}

func (n *network) reconcile(_ context.Context, p *reconcile.Pass) error {
	// A pass that ends early has dropped these changes, and so must drop the plan.
	changed, applied := n.changes.Take(p.Wake), n.applied
	n.applied = nil
	n.flannelChanges.Take(p.Wake)

	node, access := resources.Node(p), resources.KubeAccess.Get(p)
	if node == nil || !node.MayRunPodNetwork() || node.Kubelet.SkipRegistration {
		return n.hostLedger.Converge(owner)
	}
	if !node.BuiltinPodNetwork() {
		// The network of an earlier agent stays. The controller ClusterCNI reports the wait.
		return nil
	}
	// Until the Nodes are known, leave the network of an earlier agent as it is.
	self, _ := n.nodes.Get(node.Name())
	if access == nil || len(self.PodCIDRs) == 0 || len(node.NodeIPs()) == 0 {
		return reconcile.Waiting("the controller manager to give Node %s its pod subnet", node.Name())
	}
	if !n.nodes.Complete() {
		return reconcile.Waiting("the list of Nodes")
	}
	if err := n.watchFlannel(p, *access, self.Name); !n.flannel.Complete() {
		return err
	}
	if slices.Contains(n.flannel.All(), true) {
		return n.hostLedger.Converge(owner)
	}

	if resources.PolicyEnforcement.Get(p) == nil {
		return reconcile.Waiting("the cluster to say whether it enforces NetworkPolicies")
	}

	p.Unfinished(reconcile.WakeOn(p, "tables", nft.WatchTables))
	here, err := readSite(node, self)
	if err != nil {
		return err
	}
	if applied != nil && time.Now().Before(n.repairAt) && reflect.DeepEqual(here, applied.site) && nft.Exists(filterName) && nft.Exists(tableName) && n.change(applied, changed) {
		n.applied = applied
		p.After(time.Until(n.repairAt))
		return nil
	}

	all := n.nodes.All()
	conflicts := n.claims.Resolve(all, here.clusterPodSubnets)
	for name, conflict := range conflicts {
		resources.Diagnose(p, "pod-subnet-"+name, "the pod network sends nothing to Node "+name,
			fmt.Errorf("%s\ndelete Node %s and restart its kubelet, so that it is given a free subnet", conflict, name))
	}
	whole, problems := newPlan(here, all, conflicts)
	if err = errors.Join(append(problems, n.converge(whole))...); err == nil && len(conflicts) == 0 {
		n.applied = whole
	}
	period := max(repairPeriod, time.Duration(len(all))*repairPerNode)
	n.repairAt = time.Now().Add(period)
	p.After(period)
	p.Unfinished(err)
	return nil
}

// change brings the plan and the host up to date with some Nodes. If it returns false, the whole
// network must be converged, which also finds and reports the cause.
func (n *network) change(applied *plan, names map[string]bool) bool {
	for name := range names {
		node, _ := n.nodes.Get(name)
		if name == applied.name {
			return false
		}
		next, err := applied.planPeer(node)
		if err != nil || !n.claims.Admit(node, applied.clusterPodSubnets) {
			return false
		}
		before := applied.peers[name]
		if removed, added := applied.set(name, next); len(removed)+len(added) > 0 {
			n.filtered = nft.VXLANFilter{}
			err = nft.ChangePeers(filterName, removed, added)
		}
		if err != nil || applied.tunnel().Change(before.ends, next.ends) != nil {
			return false
		}
	}
	return true
}

func (n *network) converge(whole *plan) error {
	tunnel := whole.wholeTunnel()
	current, _ := os.ReadFile(configFile) // An unreadable file is replaced.
	claimed := n.hostLedger.Converge(owner,
		policyTable,
		ledger.Change{Kind: ledger.Table, Name: filterName},
		ledger.Change{Kind: ledger.Link, Name: bridgeName},
		ledger.Change{Kind: ledger.Link, Name: tunnelName},
		ledger.Change{Kind: ledger.Table, Name: tableName},
		ledger.Change{Kind: ledger.File, Name: configFile, Content: keepChained(cniConfig(whole.subnets, tunnel.MTU), current), Mode: 0o644},
	)
	if claimed != nil {
		return claimed
	}
	if filter := whole.filter(); !reflect.DeepEqual(filter, n.filtered) || !nft.Exists(filterName) {
		if err := filter.Write(filterName); err != nil {
			return err
		}
		n.filtered = filter
	}
	var err error
	if subnets := whole.clusterPodSubnets; !slices.Equal(subnets, n.masqueraded) || !nft.Exists(tableName) {
		if err = nft.Masquerade(tableName, subnets); err == nil {
			n.masqueraded = subnets
		}
	}
	return errors.Join(err, tunnel.Converge())
}

func readSite(node *render.Node, self kube.Node) (site, error) {
	local, mtu, err := links.WithAddress(node.NodeIPs()[0])
	if node.KubeSpan != nil {
		mtu = min(mtu, int(node.KubeSpan.MTU))
	}
	return newSite(self, local, node.Network.PodSubnets, mtu, node.KubeSpan != nil), err
}

// watchFlannel watches for a real flannel, to which the built-in network gives way. It looks only
// at this node's pods, which are all that a kubelet's credentials may list.
func (n *network) watchFlannel(p *reconcile.Pass, access resources.Access, nodeName string) error {
	watching, err := reconcile.Watch(p, "flannel", access, kube.AllPods, metav1.ListOptions{FieldSelector: "spec.nodeName=" + nodeName, LabelSelector: "tier=node"}, n.flannel)
	return reconcile.Until(watching, err, "this node's pods")
}

// isFlannel trusts only the namespaces that flannel is installed in: anyone can
// give a DaemonSet that name elsewhere.
func isFlannel(pod *corev1.Pod) bool {
	controller := metav1.GetControllerOf(pod)
	return controller != nil && controller.Kind == "DaemonSet" &&
		slices.Contains([]string{"kube-flannel", "kube-flannel-ds"}, controller.Name) &&
		slices.Contains([]string{"kube-flannel", metav1.NamespaceSystem}, pod.Namespace)
}
