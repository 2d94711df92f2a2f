package netpolicy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	applymeta "k8s.io/client-go/applyconfigurations/meta/v1"
	applyrbac "k8s.io/client-go/applyconfigurations/rbac/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

const (
	// listLabel tells the lists from the ConfigMaps that Kubernetes puts in every namespace. Their namespace has it too.
	listLabel = "thole.dev/pod-list"
	// maxEntry is the size of one pod in a list, at which a full node's list still fits in a ConfigMap.
	maxEntry    = 4000
	passTimeout = 30 * time.Second
	// grantPeriod is how soon the nodes' rights return after someone has deleted them.
	grantPeriod = time.Minute
)

type publisher struct {
	pods     *watched[*corev1.Pod, placedPod]
	lists    *watched[*corev1.ConfigMap, list]
	policies *watched[*networkingv1.NetworkPolicy, string]
	setting  setting

	granted time.Time
	// withdrawn is set once this agent has seen to it that nothing is published.
	withdrawn bool
}

// Publish gives the nodes what they need to enforce policies, on a control plane. Every control
// plane writes the same lists, and only over the version that it has seen, so they need no leader.
// While policies are off, it says if there are any.
func Publish() reconcile.Controller {
	b := &publisher{
		setting:  newSetting(),
		pods:     newWatched("the pods", summarize),
		lists:    newWatched("the lists of pods", readList),
		policies: newWatched("the NetworkPolicies", func(object *networkingv1.NetworkPolicy) string { return object.Namespace + "/" + object.Name }),
	}
	return reconcile.Controller{
		Name: "network-policy-lists", Inputs: resources.NodeAnd(resources.KubeAccess, resources.APIServerStatus),
		Outputs: []resources.Ref{resources.Diagnostics, resources.Notices}, Reconcile: b.reconcile,
	}
}

func (b *publisher) reconcile(ctx context.Context, p *reconcile.Pass) error {
	node, access := resources.ControlPlane(p), resources.ReadyKubeAccess(p)
	if node == nil || access == nil {
		return nil
	}
	client, err := kube.Client(*access)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	if !node.BuiltinPodNetwork() {
		return b.withdraw(ctx, client)
	}
	if err := b.setting.follow(p, *access); err != nil {
		return err
	}
	if !b.setting.on() {
		if len(b.setting.All()) == 0 {
			b.reportIgnored(p, *access)
		}
		return b.withdraw(ctx, client)
	}

	if b.withdrawn = false; time.Since(b.granted) >= grantPeriod {
		if err := grant(ctx, client); err != nil {
			return fmt.Errorf("let the nodes read the NetworkPolicies: %w", err)
		}
		b.granted = time.Now()
	}
	p.At(b.granted.Add(grantPeriod))
	if err := cmp.Or(
		follow(p, *access, b.pods, metav1.ListOptions{}, kube.AllPods),
		follow(p, *access, b.lists, metav1.ListOptions{LabelSelector: listLabel}, kube.ConfigMapsIn(listsNamespace)),
	); err != nil {
		return err
	}
	pods := slices.DeleteFunc(b.pods.All(), func(placed placedPod) bool {
		if placed.tooLarge {
			resources.Notices.ID("pod-list").Put(p, resources.Notice{Message: fmt.Sprintf(
				"pod %s/%s has more than %d bytes of labels and port names, so no policy on another node selects it as a peer", placed.Namespace, placed.name, maxEntry)})
		}
		return placed.tooLarge
	})
	var errs []error
	for _, next := range changedLists(pods, b.lists.All()) {
		// After a conflict, the watch brings the newer version and another pass.
		if err := writeList(ctx, client, next); err != nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
			errs = append(errs, fmt.Errorf("publish the pods of Node %s: %w", next.node, err))
		}
	}
	return errors.Join(errs...)
}

// withdraw deletes the namespace of the lists, if Thole has made it.
func (b *publisher) withdraw(ctx context.Context, client kubernetes.Interface) error {
	b.pods.Clear()
	b.lists.Clear()
	if b.granted = (time.Time{}); b.withdrawn {
		return nil
	}
	namespaces := client.CoreV1().Namespaces()
	found, err := namespaces.Get(ctx, listsNamespace, metav1.GetOptions{})
	if err == nil && found.DeletionTimestamp == nil && metav1.HasLabel(found.ObjectMeta, listLabel) {
		err = namespaces.Delete(ctx, listsNamespace, metav1.DeleteOptions{})
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete the Namespace %s: %w", listsNamespace, err)
	}
	b.withdrawn = true
	return nil
}

func (b *publisher) reportIgnored(p *reconcile.Pass, access resources.Access) {
	p.Unfinished(follow(p, access, b.policies, metav1.ListOptions{}, allPolicies))
	if ignored := b.policies.All(); len(ignored) > 0 {
		resources.Diagnostics.ID(resources.PoliciesOffDiagnostic).Put(p, runtime.DiagnosticSpec{
			Message: fmt.Sprintf("NetworkPolicies are not enforced, and the cluster has %d, such as %s", len(ignored), ignored[0]),
			Details: []string{"Set kubeNetworkPoliciesEnabled in the control planes' configs, or run 'kubectl -n kube-system create configmap " + config.NetworkPoliciesName + "'.",
				"To leave them off, add '--from-literal enforce=false' to that command."},
		})
	}
}

// changedLists returns the lists to write, each with the version that it replaces. One with no pods is to be deleted.
func changedLists(pods []placedPod, published []list) (changed []list) {
	wanted := map[string][]pod{}
	for _, placed := range pods {
		if len(placed.Addresses) > 0 {
			// An empty map would come back from JSON as nil, and always differ.
			if len(placed.Labels) == 0 {
				placed.Labels = nil
			}
			wanted[placed.node] = append(wanted[placed.node], placed.pod)
		}
	}
	for _, current := range published {
		if next := wanted[current.node]; next == nil || !reflect.DeepEqual(next, current.pods) {
			changed = append(changed, list{node: current.node, version: current.version, pods: next})
		}
		delete(wanted, current.node)
	}
	for _, node := range slices.Sorted(maps.Keys(wanted)) {
		changed = append(changed, list{node: node, pods: wanted[node]})
	}
	return changed
}

func writeList(ctx context.Context, client kubernetes.Interface, next list) error {
	text, err := json.Marshal(next.pods)
	if err != nil {
		return err
	}
	object := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: next.node, ResourceVersion: next.version, Labels: map[string]string{listLabel: ""}},
		Data:       map[string]string{listKey: string(text)},
	}
	switch lists := client.CoreV1().ConfigMaps(listsNamespace); {
	case next.version == "":
		_, err = lists.Create(ctx, object, metav1.CreateOptions{FieldManager: kube.FieldManager})
		return err
	case next.pods == nil:
		err = lists.Delete(ctx, next.node, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &next.version}})
	default:
		_, err = lists.Update(ctx, object, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// grant makes the namespace of the lists, and the nodes' rights. Those belong to the namespace, and so go with it.
func grant(ctx context.Context, client kubernetes.Interface) error {
	options := metav1.ApplyOptions{FieldManager: kube.FieldManager, Force: true}
	made, err := client.CoreV1().Namespaces().Apply(ctx, applycore.Namespace(listsNamespace).WithLabels(map[string]string{listLabel: ""}), options)
	if err != nil {
		return err
	}
	const name, group = "thole:network-policy-reader", "rbac.authorization.k8s.io"
	owner := applymeta.OwnerReference().WithAPIVersion("v1").WithKind("Namespace").WithName(made.Name).WithUID(made.UID)
	nodes := applyrbac.Subject().WithAPIGroup(group).WithKind("Group").WithName("system:nodes")
	read := func(group, resource string) *applyrbac.PolicyRuleApplyConfiguration {
		return applyrbac.PolicyRule().WithAPIGroups(group).WithResources(resource).WithVerbs("list", "watch")
	}
	role := func(kind string) *applyrbac.RoleRefApplyConfiguration {
		return applyrbac.RoleRef().WithAPIGroup(group).WithKind(kind).WithName(name)
	}
	rbac := client.RbacV1()
	_, err1 := rbac.Roles(listsNamespace).Apply(ctx, applyrbac.Role(name, listsNamespace).WithRules(read("", "configmaps")), options)
	_, err2 := rbac.RoleBindings(listsNamespace).Apply(ctx, applyrbac.RoleBinding(name, listsNamespace).WithRoleRef(role("Role")).WithSubjects(nodes), options)
	_, err3 := rbac.ClusterRoles().Apply(ctx,
		applyrbac.ClusterRole(name).WithOwnerReferences(owner).WithRules(read("", "namespaces"), read(networkingv1.GroupName, "networkpolicies")), options)
	_, err4 := rbac.ClusterRoleBindings().Apply(ctx, applyrbac.ClusterRoleBinding(name).WithOwnerReferences(owner).WithRoleRef(role("ClusterRole")).WithSubjects(nodes), options)
	return cmp.Or(err1, err2, err3, err4)
}
