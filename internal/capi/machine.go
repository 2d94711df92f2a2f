package capi

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tholepin/thole/internal/capi/v1alpha1"
)

// reconcileMachine reads the TholeMachine and its host live. From a cache that is behind, it could
// claim a host that the machine has since given up.
func (p *provider) reconcileMachine(ctx context.Context, r reconcile.Request) (reconcile.Result, error) {
	m, err := find[v1alpha1.TholeMachine](ctx, p.live, r.Namespace, r.Name)
	if m == nil {
		return result(0, err)
	}
	cluster, err := find[clusterv1.Cluster](ctx, p, m.Namespace, m.Labels[clusterv1.ClusterNameLabel])
	if err != nil {
		return result(0, err)
	}
	// A write of the spec replaces m.Status with the stored one.
	read, next := m.Status.DeepCopy(), m.Status.DeepCopy()
	var o outcome
	switch {
	case recordPause(&next.Conditions, m, cluster):
	case m.DeletionTimestamp != nil:
		o, err = p.deleteMachine(ctx, m)
	default:
		o, err = p.provision(ctx, m, cluster, next)
	}
	if err != nil {
		return result(0, err)
	}
	if m.Status = *next; o.reason != "" {
		o.record(&m.Status.Conditions, m)
	}
	return result(o.after, saveStatus(ctx, p, m, read, &m.Status))
}

func (p *provider) provision(ctx context.Context, m *v1alpha1.TholeMachine, cluster *clusterv1.Cluster, next *v1alpha1.TholeMachineStatus) (outcome, error) {
	owner, err := find[clusterv1.Machine](ctx, p, m.Namespace, ownerName(m, "Machine"))
	switch {
	case owner == nil || cluster == nil:
		return notReady("WaitingForOwner", "No Machine of a Cluster owns this object yet"), err
	case m.Spec.ProviderID != "":
	case owner.DeletionTimestamp != nil:
		return notReady(clusterv1.DeletingReason, "The Machine is being deleted"), nil
	case !infrastructureProvisioned(cluster):
		return notReady(clusterv1.WaitingForClusterInfrastructureReadyReason, "The Cluster's infrastructure is not provisioned yet"), nil
	case owner.Spec.Bootstrap.DataSecretName == nil:
		return notReady(clusterv1.WaitingForBootstrapDataReason, "The Machine has no bootstrap Secret yet"), nil
	}

	host, o, err := p.claim(ctx, m, owner)
	if host == nil {
		return o, err
	}
	c, failure := p.observe(ctx, host)
	claim := host.Spec.Claim.ID
	switch {
	case failure != nil && next.Initialization.Provisioned:
		// The node runs on without its agent.
		return outcome{status: metav1.ConditionUnknown, reason: "HostUnreachable", message: failure.Error()}.again(5 * soon), nil
	case failure != nil:
		return notReady("HostUnreachable", failure.Error()).again(soon), nil
	case c.Claim.ID == claim && c.Configured:
		return ready("Provisioned"), p.recordProvisioned(ctx, m, host, c, next)
	case m.Spec.ProviderID != "" || c.Claim.ID == claim && c.Claim.Leftovers != "":
		// A second config would start the node anew, and as the first control plane could make a second cluster.
		return notReady("HostWasReset", fmt.Sprintf("Host %s has lost its config, and gets no other; delete the Machine", host.Name)), nil
	case c.Claim.ID != claim && (c.Claim.ID != "" || c.Configured):
		host.Spec.Claim.Released = true // The host does not have this claim, so nothing on it is deleted.
		return notReady("HostInUse", fmt.Sprintf("Host %s is in use elsewhere", host.Name)).again(shortly), p.Update(ctx, host)
	default:
		return p.configure(ctx, c, claim, owner)
	}
}

func infrastructureProvisioned(cluster *clusterv1.Cluster) bool {
	provisioned := cluster.Status.Initialization.InfrastructureProvisioned
	return provisioned != nil && *provisioned
}

// configure gives a host the machine config of the bootstrap Secret, as it is.
func (p *provider) configure(ctx context.Context, c contact, claim string, owner *clusterv1.Machine) (outcome, error) {
	name := *owner.Spec.Bootstrap.DataSecretName
	secret, err := find[corev1.Secret](ctx, p.live, owner.Namespace, name)
	if secret == nil || len(secret.Data["value"]) == 0 {
		return notReady(clusterv1.WaitingForBootstrapDataReason, fmt.Sprintf("Secret %s has no key \"value\", or does not exist", name)).again(5 * soon), err
	}
	switch err := c.Configure(ctx, claim, secret.Data["value"]); {
	case status.Code(err) == codes.InvalidArgument:
		// Secrets are not watched, so one that is mended is found by trying again.
		return notReady("ConfigRefused", fmt.Sprintf("The host refuses the config in Secret %s: %v", name, err)).again(p.options.ProbePeriod), nil
	case err != nil:
		return notReady("Configuring", "Apply the config: "+err.Error()).again(soon), nil
	default:
		log.FromContext(ctx).Info("the host has its config", "claim", claim)
		return notReady("Configuring", "The host has taken its config").again(5 * shortly), nil
	}
}

// recordProvisioned does not wait for the Node, because the control plane provider needs the
// addresses to bootstrap etcd.
func (p *provider) recordProvisioned(ctx context.Context, m *v1alpha1.TholeMachine, host *v1alpha1.TholeHost, c contact, next *v1alpha1.TholeMachineStatus) error {
	kind := clusterv1.MachineExternalIP
	if slices.Contains(c.Host.Addresses, c.address) {
		kind = clusterv1.MachineInternalIP
	}
	// That provider dials every IP address, and removes an etcd member whose name is no machine's Hostname.
	next.Addresses = []clusterv1.MachineAddress{{Type: clusterv1.MachineHostName, Address: c.Hostname}, {Type: kind, Address: c.address.String()}}
	next.Initialization.Provisioned, next.FailureDomain = true, host.Spec.FailureDomain
	if m.Spec.ProviderID != "" {
		return nil
	}
	m.Spec.ProviderID = c.Claim.ProviderID(c.ProviderID)
	return p.Update(ctx, m)
}

// deleteMachine needs neither the Machine, nor the Cluster, nor the bootstrap Secret.
func (p *provider) deleteMachine(ctx context.Context, m *v1alpha1.TholeMachine) (outcome, error) {
	host, err := p.chosenHost(ctx, m)
	if err != nil {
		return outcome{}, err
	}
	if holds(m, host) {
		if !host.Spec.Claim.Released {
			host.Spec.Claim.Released = true
			if err := p.Update(ctx, host); err != nil {
				return outcome{}, err
			}
		}
		// After that time the host keeps the claim, and so is not offered until it has been cleaned.
		if !p.overdue(m) {
			return notReady(clusterv1.DeletingReason, fmt.Sprintf("Waiting for TholeHost %s to be cleaned, for at most %s", host.Name, p.options.ReleaseTimeout)).again(soon), nil
		}
	}
	if controllerutil.RemoveFinalizer(m, finalizer) {
		err = client.IgnoreNotFound(p.Update(ctx, m))
	}
	return outcome{}, err
}
