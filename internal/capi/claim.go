package capi

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tholepin/thole/internal/capi/v1alpha1"
)

// claim returns the machine's host, and first claims one if it has none. Without a host, the outcome says why.
func (p *provider) claim(ctx context.Context, m *v1alpha1.TholeMachine, owner *clusterv1.Machine) (*v1alpha1.TholeHost, outcome, error) {
	host, err := p.chosenHost(ctx, m)
	switch {
	case err != nil:
		return nil, outcome{}, err
	case holds(m, host) && !host.Spec.Claim.Released:
		return host, outcome{}, nil
	case m.Spec.ProviderID != "":
		return nil, notReady("HostLost", "The machine's TholeHost is gone, or has been released; delete the Machine"), nil
	}
	wanted, err := wantedBy(m, owner)
	if err != nil {
		return nil, notReady("InvalidSelector", "Read spec.hostSelector: "+err.Error()), nil
	}

	if host == nil || !offered(host) || !wanted.matches(host) {
		if host, err = p.choose(ctx, m, wanted); err != nil {
			return nil, outcome{}, err
		} else if host == nil {
			return nil, notReady("NoHostAvailable", fmt.Sprintf("No TholeHost of namespace %s%s is Available; 'kubectl get tholehosts' says why", m.Namespace, wanted)), nil
		}
	}
	host.Spec.Claim = &v1alpha1.Claim{ID: m.Spec.Host.ClaimID, Cluster: owner.Spec.ClusterName, Machine: owner.Name, TholeMachine: m.Name}
	controllerutil.AddFinalizer(host, finalizer)
	if err := p.Update(ctx, host); err != nil {
		return nil, outcome{}, err
	}
	log.FromContext(ctx).Info("claimed a host", "host", host.Name, "claim", host.Spec.Claim.ID)
	return host, outcome{}, nil
}

// choose picks a host that seems free, and records it in the machine. It returns nil if there is none.
func (p *provider) choose(ctx context.Context, m *v1alpha1.TholeMachine, wanted want) (*v1alpha1.TholeHost, error) {
	var free v1alpha1.TholeHostList
	if err := p.List(ctx, &free, client.InNamespace(m.Namespace), client.MatchingFields{offeredIndex: indexed}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	var host *v1alpha1.TholeHost
	var chosen *v1alpha1.ChosenHost
	// Machines that choose at the same time would all take the first.
	for _, i := range rand.Perm(len(free.Items)) {
		if wanted.matches(&free.Items[i]) {
			host = free.Items[i].DeepCopy()
			chosen = &v1alpha1.ChosenHost{Name: host.Name, ClaimID: uuid.NewString()}
			break
		}
	}
	if chosen == nil && m.Spec.Host == nil {
		return nil, nil
	}
	m.Spec.Host = chosen
	controllerutil.AddFinalizer(m, finalizer)
	return host, p.Update(ctx, m)
}

func (p *provider) chosenHost(ctx context.Context, m *v1alpha1.TholeMachine) (*v1alpha1.TholeHost, error) {
	if m.Spec.Host == nil {
		return nil, nil
	}
	return find[v1alpha1.TholeHost](ctx, p.live, m.Namespace, m.Spec.Host.Name)
}

// holds reports whether the host that a machine has chosen, which may be nil, has that machine's claim.
func holds(m *v1alpha1.TholeMachine, chosen *v1alpha1.TholeHost) bool {
	return chosen != nil && chosen.Spec.Claim != nil && chosen.Spec.Claim.ID == m.Spec.Host.ClaimID && chosen.Spec.Claim.TholeMachine == m.Name
}

// offered reports whether a host may be claimed. Its state counts only if it is about the present spec.
func offered(host *v1alpha1.TholeHost) bool {
	condition := meta.FindStatusCondition(host.Status.Conditions, clusterv1.ReadyCondition)
	return host.Status.State == v1alpha1.Available && condition != nil && condition.ObservedGeneration == host.Generation &&
		host.DeletionTimestamp == nil && !meta.IsStatusConditionTrue(host.Status.Conditions, clusterv1.PausedCondition)
}

// want is what a machine asks of its host.
type want struct {
	selector      labels.Selector
	failureDomain string
}

func wantedBy(m *v1alpha1.TholeMachine, owner *clusterv1.Machine) (w want, err error) {
	w = want{selector: labels.Everything(), failureDomain: owner.Spec.FailureDomain}
	if m.Spec.HostSelector != nil {
		w.selector, err = metav1.LabelSelectorAsSelector(m.Spec.HostSelector)
	}
	return w, err
}

func (w want) matches(host *v1alpha1.TholeHost) bool {
	return w.selector.Matches(labels.Set(host.Labels)) && (w.failureDomain == "" || w.failureDomain == host.Spec.FailureDomain)
}

func (w want) String() string {
	var text strings.Builder
	if !w.selector.Empty() {
		fmt.Fprintf(&text, " with the labels %s", w.selector)
	}
	if w.failureDomain != "" {
		fmt.Fprintf(&text, " in failure domain %s", w.failureDomain)
	}
	return text.String()
}
