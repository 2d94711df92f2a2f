package render

import (
	"slices"

	"github.com/tholepin/thole/internal/config"
)

// CheckTransition warns of what is fine in a config by itself, and harmful to a
// cluster that has been running another.
func CheckTransition(current, next Node, findings *config.Findings) {
	if current.Name() != next.Name() {
		findings.Warn("HostnameConfig.hostname", "the node registers anew as %s, and its pods stop; delete the Node %s afterwards", next.Name(), current.Name())
	}
	if current.ControlPlane == nil || next.ControlPlane == nil {
		return
	}
	if old := current.issuers(); !slices.Contains(next.issuers(), old[0]) {
		findings.Warn("cluster.controlPlane.endpoint", "the service account issuer changes from %s to %s, so the token of every running pod stops working; "+
			"to keep it, set service-account-issuer and api-audiences to the old value in cluster.apiServer.extraArgs", old[0], next.issuers()[0])
	}
	if !slices.Equal(current.ControlPlane.ServiceAccountKey.Key, next.ControlPlane.ServiceAccountKey.Key) {
		findings.Warn("cluster.serviceAccount", "the key changes, so the token of every running pod stops working")
	}
	if !slices.Equal(current.Network.ServiceSubnets, next.Network.ServiceSubnets) || !slices.Equal(current.Network.PodSubnets, next.Network.PodSubnets) {
		findings.Warn("cluster.network", "the subnets change, but existing Services and Nodes keep the addresses that they have")
	}
}

func (n Node) issuers() []string {
	if given := n.ControlPlane.APIServer.ExtraArgs["service-account-issuer"]; len(given) > 0 {
		return given
	}
	return []string{n.Cluster.Endpoint.URL}
}

// CheckData refuses what would leave a control plane's data in etcd unreadable.
// etcdImage is the newest that has served that data.
func CheckData(current, next Node, etcdImage string, findings *config.Findings) {
	if current.ControlPlane == nil || next.ControlPlane == nil {
		return
	}
	old, now := current.ControlPlane, next.ControlPlane
	const unreadable = "Secrets in etcd are encrypted with the current key, and would become unreadable; keep it"
	if old.SecretboxKey != "" && now.SecretboxKey != old.SecretboxKey {
		findings.Refuse("cluster.secretboxEncryptionSecret", unreadable)
	}
	switch {
	case old.AESCBCKey == "" || now.AESCBCKey == old.AESCBCKey:
	case now.AESCBCKey == "" && old.SecretboxKey != "":
		findings.Warn("cluster.aescbcEncryptionSecret", "is removed; a Secret that has not been written since secretboxEncryptionSecret was added becomes unreadable")
	default:
		findings.Refuse("cluster.aescbcEncryptionSecret", unreadable)
	}

	if served, wanted := EtcdVersion(etcdImage), EtcdVersion(now.Etcd.Image); wanted.Major() != served.Major() || wanted.Minor() < served.Minor() {
		findings.Refuse("cluster.etcd.image", "etcd %s cannot read the data that %s has written", wanted, served)
	} else if wanted.Minor() > served.Minor()+1 {
		findings.Refuse("cluster.etcd.image", "etcd is upgraded one minor version at a time, and this node has %s", served)
	}
}

// CheckReversible refuses a trial of a change that could not be taken back.
func CheckReversible(stored, next Node, findings *config.Findings) {
	const final = "this change cannot be taken back, so it cannot be tried; apply it in another mode"
	if stored.Type != next.Type {
		findings.Refuse("machine.type", final)
	}
	if stored.ControlPlane == nil || next.ControlPlane == nil {
		return
	}
	old, now := stored.ControlPlane, next.ControlPlane
	if old.SecretboxKey != now.SecretboxKey || old.AESCBCKey != now.AESCBCKey {
		findings.Refuse("cluster.secretboxEncryptionSecret", final)
	}
	if EtcdVersion(old.Etcd.Image).Minor() != EtcdVersion(now.Etcd.Image).Minor() {
		findings.Refuse("cluster.etcd.image", final)
	}
	if KubernetesVersion(old.APIServer.Image).Minor() != KubernetesVersion(now.APIServer.Image).Minor() {
		findings.Refuse("cluster.apiServer.image", final)
	}
}
