package render

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"slices"
	"strings"
	"time"

	talosx509 "github.com/siderolabs/crypto/x509"
	"k8s.io/client-go/util/keyutil"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/pki"
)

const (
	moveNode  = "to move the node to another cluster, run 'talosctl reset' on it first"
	freshCopy = "start from the node's config, which 'talosctl get mc v1alpha1 -o yaml' shows"
)

// checkIdentity refuses a config of another cluster, or from before a rotation.
func (t Transition) checkIdentity(findings *config.Findings) {
	old, next := t.Current.Cluster, t.Next.Cluster
	if old.ID != "" && next.ID != old.ID {
		findings.Refuse("cluster.id", "is not the ID of this node's cluster; keep the current one, or, "+moveNode)
	}
	// A secret can be removed only while nothing uses it, so that is the way to replace it.
	if old.Secret != "" && next.Secret != "" && next.Secret != old.Secret {
		findings.Refuse("cluster.secret", "is not the secret of this node's cluster; keep the current one. "+
			"To replace it, first remove it on every node, with the discovery service and KubeSpan turned off")
	}
	checkRotation("machine", t.Current.Machine, t.Next.Machine, findings)
	checkRotation("cluster", old.Trust, next.Trust, findings)
}

// checkRotation lets a CA change only in the steps of "talosctl rotate-ca": accept
// the new one, issue from it, drop the old one. Nodes that are one step apart still
// trust each other.
func checkRotation(section string, old, next config.Trust, findings *config.Findings) {
	const remedy = "'talosctl rotate-ca' replaces a CA safely. If it has been run since this file was written, " + freshCopy + "; " + moveNode
	switch {
	case next.CA != nil && !accepts(old, next.CA.Crt),
		!slices.ContainsFunc(next.AcceptedCAs, func(ca *talosx509.PEMEncodedCertificate) bool { return accepts(old, ca.Crt) }):
		findings.Refuse(section+".ca", "is not a CA that this node accepts, so the config is another cluster's or out of date. "+remedy)
	case old.CA != nil && !accepts(next, old.CA.Crt):
		findings.Refuse(section+".acceptedCAs", "must keep the CA that has issued the node's certificates until now; drop it in a later change. "+remedy)
	}
}

// CheckClient refuses a config under which the Talos API would no longer admit a
// certificate that it admits now. The chain starts with that certificate, and the
// argument whose names its owner in the message.
func (t Transition) CheckClient(chain []*x509.Certificate, whose string, now time.Time, findings *config.Findings) {
	if pki.VerifyClient(chain, t.Current.Machine.AcceptedCAs, now) == nil && pki.VerifyClient(chain, t.Next.Machine.AcceptedCAs, now) != nil {
		findings.Refuse("machine.acceptedCAs", "lacks the CA of %s, which would be locked out; keep that CA here, "+
			"or apply the config with a talosconfig, and through an endpoint, of a CA that stays", whose)
	}
}

func accepts(trust config.Trust, ca []byte) bool {
	return slices.ContainsFunc(trust.AcceptedCAs, func(other *talosx509.PEMEncodedCertificate) bool { return sameCA(other.Crt, ca) })
}

// sameCA compares CAs by subject and public key. A renewed CA counts as the same,
// because certificates issued before the renewal stay valid under it.
func sameCA(a, b []byte) bool {
	first, firstErr := pki.ParseCertificate(a)
	second, secondErr := pki.ParseCertificate(b)
	return firstErr == nil && secondErr == nil &&
		bytes.Equal(first.RawSubject, second.RawSubject) && bytes.Equal(first.RawSubjectPublicKeyInfo, second.RawSubjectPublicKeyInfo)
}

// verifiesTokensOf reports whether a control plane accepts the service account tokens that another signs.
func verifiesTokensOf(verifier, signer *config.ControlPlane) bool {
	signing, err := pki.ParseKey(signer.ServiceAccountKey.Key)
	own, _ := pki.PublicKey(verifier.ServiceAccountKey.Key)
	// Package config has checked these keys.
	accepted, _ := keyutil.ParsePublicKeysPEM(joinPEM(own, []byte(strings.Join(verifier.AcceptedAccountKeys, "\n"))))
	return err == nil && slices.ContainsFunc(accepted, func(key any) bool {
		public, ok := key.(interface{ Equal(crypto.PublicKey) bool })
		return ok && public.Equal(signing.Public())
	})
}
