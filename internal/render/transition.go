package render

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tholepin/thole/internal/config"
)

// Transition is a node's change from one config to another. Its check finds changes
// between two valid configs that would lock clients out or could not be undone.
type Transition struct {
	Current, Next Node
	// Joined is true if the node is part of a running cluster: a control plane that
	// is an etcd member, or a worker whose kubelet has been admitted.
	Joined bool
	// EtcdImage is the newest image that has run on the member's data, or "" if none has.
	EtcdImage string
}

// Check adds the refusals and warnings of the transition.
func (t Transition) Check(findings *config.Findings) {
	t.checkIdentity(findings)
	if t.Current.Name() != t.Next.Name() {
		findings.Warn("HostnameConfig.hostname", "the node registers again as %s, and its pods stop; delete the Node %s afterwards", t.Next.Name(), t.Current.Name())
	}
	if !t.Joined {
		return
	}
	t.checkNetwork(findings)
	switch {
	case t.Current.ControlPlane == nil:
	case t.Next.ControlPlane == nil:
		findings.Refuse("machine.type", "a worker's config would stop this etcd member without taking it out of etcd, and would overwrite the cluster's keys; "+
			"to demote the node, run 'talosctl etcd leave' on it first, which needs another control plane")
	default:
		t.checkKeys(findings)
		t.checkVersions(findings)
		t.checkTokens(findings)
	}
}

func (t Transition) checkNetwork(findings *config.Findings) {
	remedy := "keep it, and build a new cluster for other subnets"
	if t.Current.ControlPlane == nil {
		remedy = "keep it; if this worker's is not the cluster's, run 'talosctl reset' on it and apply the config again"
	}
	refuseChange := func(old, next []addressRange, users string) {
		if from, to := describeRanges(old), describeRanges(next); from != to && len(old) > 0 && len(next) > 0 {
			// A flag that overrides the subnets, in either config, is what has changed.
			field, _, _ := strings.Cut(next[0].field, "[")
			if strings.Contains(old[0].field, ".extraArgs.") {
				field = old[0].field
			}
			findings.Refuse(field, "cannot change from %s to %s in a running cluster, whose %s keep the addresses that they have; %s", from, to, users, remedy)
		}
	}
	refuseChange(t.Current.serviceSubnets(), t.Next.serviceSubnets(), "Services")
	refuseChange(t.Current.podSubnets(), t.Next.podSubnets(), "Nodes and pods")
	if t.Current.ControlPlane != nil && t.Next.ControlPlane != nil {
		refuseChange(t.Current.serviceRanges(), t.Next.serviceRanges(), "Services")
		refuseChange(t.Current.podRanges(), t.Next.podRanges(), "Nodes and pods")
	}

	if t.Current.Network.DNSDomain != t.Next.Network.DNSDomain {
		findings.Warn("cluster.network.dnsDomain", "running pods keep looking up names in %s; restart them once every node has the change", t.Current.Network.DNSDomain)
	}
}

const keepValue = "; keep the value that 'talosctl get mc v1alpha1 -o yaml' shows"

// checkKeys refuses a change to the keys, the CA or the prefix that the data in etcd depends on.
func (t Transition) checkKeys(findings *config.Findings) {
	old, next := t.Current.ControlPlane, t.Next.ControlPlane
	t.checkEncryption(findings)
	// The key is rotated in steps: accept the new one, sign with it, drop the old one.
	if !verifiesTokensOf(next, old) || !verifiesTokensOf(old, next) {
		findings.Refuse("cluster.serviceAccount", "every service account token is signed with the current key, and would stop working"+keepValue+
			". To rotate the key, first list both public keys in KubeServiceAccountConfig.accepted.publicKeys on every control plane")
	}
	if !sameCA(old.Etcd.CA.Crt, next.Etcd.CA.Crt) {
		findings.Refuse("cluster.etcd.ca", "etcd's members trust only the current CA, which cannot be rotated"+keepValue)
	}
	if from, to := t.Current.etcdPrefix(), t.Next.etcdPrefix(); from != to {
		findings.Refuse("cluster.apiServer.extraArgs.etcd-prefix", "the cluster's objects are stored under %s, and the API server would find none under %s; keep the current value", from, to)
	}
}

func (n Node) etcdPrefix() string {
	return "/" + strings.Trim(cmp.Or(FlagValue(n.apiServerCommand(), "etcd-prefix"), "registry"), "/")
}

// checkVersions refuses versions of etcd and the API server that cannot use the stored data.
func (t Transition) checkVersions(findings *config.Findings) {
	if t.EtcdImage != "" {
		if served, wanted := EtcdVersion(t.EtcdImage), EtcdVersion(t.Next.ControlPlane.Etcd.Image); wanted.Major() != served.Major() || wanted.Minor() < served.Minor() {
			findings.Refuse("cluster.etcd.image", "etcd %s cannot read the data that %s has written; stay on %d.%d", wanted, served, served.Major(), served.Minor())
		} else if wanted.Minor() > served.Minor()+1 {
			findings.Refuse("cluster.etcd.image", "etcd is upgraded one minor version at a time, and this node has %s", served)
		}
	}

	old, next := config.ImageVersion(t.Current.ControlPlane.APIServer.Image), config.ImageVersion(t.Next.ControlPlane.APIServer.Image)
	if old != nil && next != nil && (next.Minor() > old.Minor()+1 || old.Minor() > next.Minor()+1) {
		findings.Refuse("cluster.apiServer.image", "Kubernetes changes one minor version at a time, and this is a step from %s to %s; use 'talosctl upgrade-k8s'", old, next)
	}
}

// checkTokens warns if the next API server would not take the tokens that the
// current one has issued: those name its first issuer, and all its audiences.
func (t Transition) checkTokens(findings *config.Findings) {
	oldIssuers, oldAudiences := t.Current.tokenClaims()
	issuers, audiences := t.Next.tokenClaims()
	if len(oldIssuers) == 0 || len(issuers) == 0 {
		return
	}
	field := func(flag string) string {
		if t.Current.Cluster.Endpoint.URL != t.Next.Cluster.Endpoint.URL {
			return "cluster.controlPlane.endpoint"
		}
		return "cluster.apiServer.extraArgs." + flag
	}
	const effect = "so the token of every running pod stops working; to keep them, set "
	if !slices.Contains(issuers, oldIssuers[0]) {
		findings.Warn(field("service-account-issuer"), "the service account issuer changes from %s to %s, "+effect+"service-account-issuer to %[1]s in cluster.apiServer.extraArgs",
			oldIssuers[0], issuers[0])
	}
	if !slices.ContainsFunc(oldAudiences, func(audience string) bool { return slices.Contains(audiences, audience) }) {
		findings.Warn(field("api-audiences"), "the tokens' audience changes from %s to %s, "+effect+"api-audiences to %[1]s,%[2]s in cluster.apiServer.extraArgs",
			strings.Join(oldAudiences, ","), strings.Join(audiences, ","))
	}
}

// tokenClaims returns the issuers and audiences that the API server accepts.
func (n Node) tokenClaims() (issuers, audiences []string) {
	for _, flag := range n.apiServerCommand() {
		if value, ok := strings.CutPrefix(flag, "--service-account-issuer="); ok {
			issuers = append(issuers, value)
		} else if value, ok := strings.CutPrefix(flag, "--api-audiences="); ok {
			audiences = append(audiences, splitList(value)...)
		}
	}
	if len(audiences) == 0 {
		audiences = issuers
	}
	return issuers, audiences
}

func (n Node) apiServerCommand() []string {
	server, _ := APIServer(n.APIServerConfigs(), n.Secrets())
	return server.Pod.Spec.Containers[0].Command
}

// CheckReversible refuses, for "--mode try", a change that could not be rolled back.
func CheckReversible(stored, next Node, findings *config.Findings) {
	const irreversible = "this change cannot be rolled back, so it cannot be tried; apply it in another mode"
	if stored.Type != next.Type {
		findings.Refuse("machine.type", irreversible)
	}
	if stored.ControlPlane == nil || next.ControlPlane == nil {
		return
	}
	old, now := stored.ControlPlane, next.ControlPlane
	refuseEncryptionChange(stored, next, irreversible, findings)
	if EtcdVersion(old.Etcd.Image).Minor() != EtcdVersion(now.Etcd.Image).Minor() {
		findings.Refuse("cluster.etcd.image", irreversible)
	}
	if KubernetesVersion(old.APIServer.Image).Minor() != KubernetesVersion(now.APIServer.Image).Minor() {
		findings.Refuse("cluster.apiServer.image", irreversible)
	}
}
