package talosaccess

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	talosx509 "github.com/siderolabs/crypto/x509"
	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/pki"
)

const (
	// lifetime is short because a certificate cannot be revoked, and stays valid after its Secret
	// is deleted.
	lifetime = 6 * time.Hour

	secretLabel = "thole.dev/talos-credentials"
	issuerKey   = "thole.dev/issued-by"
	contextName = "default"
	endpoint    = constants.KubernetesTalosAPIServiceName + "." + constants.KubernetesTalosAPIServiceNamespace
)

// account is a talos.dev ServiceAccount.
type account struct {
	types.NamespacedName
	uid types.UID
	// roles are a sorted set.
	roles    []string
	deleting bool
	failure  string
}

func accountOf(object *unstructured.Unstructured) account {
	roles, _, _ := unstructured.NestedStringSlice(object.Object, "spec", "roles")
	failure, _, _ := unstructured.NestedString(object.Object, "status", "failureReason")
	slices.Sort(roles)
	return account{
		NamespacedName: types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()},
		uid:            object.GetUID(), roles: slices.Compact(roles), deleting: object.GetDeletionTimestamp() != nil, failure: failure,
	}
}

// issuer decides on and issues credentials, with one control plane's config at one instant.
type issuer struct {
	node string
	// allowed is nil if access is off.
	allowed  *config.APIAccess
	ca       *talosx509.PEMEncodedCertificateAndKey
	accepted []byte
	now      time.Time
}

// decision is what to do about an account's Secret.
type decision struct {
	issue, withdraw bool
	// refusal is why the account is left with no credentials.
	refusal string
	// due is when to check the Secret again, if it stays.
	due time.Time
}

func (i issuer) decide(a account, secret *corev1.Secret) decision {
	refusal := i.refusal(a)
	var existing credentials
	if secret != nil && metav1.IsControlledBy(secret, &metav1.ObjectMeta{UID: a.uid}) {
		existing = credentialsIn(secret)
	}
	if leaf := existing.leaf; leaf != nil && !a.deleting && slices.Equal(slices.Sorted(slices.Values(leaf.Subject.Organization)), a.roles) {
		due := leaf.NotAfter.Add(-lifetime / 2)
		switch ours := secret.Annotations[issuerKey] == i.node; {
		case !ours && refusal != "":
			// The issuing control plane may allow this account, so leave the Secret until it
			// expires.
			due = leaf.NotAfter
		case ours && (refusal != "" || !i.wouldIssue(existing)):
			due = i.now
		}
		if due.After(i.now) {
			return decision{due: due}
		}
	}
	return decision{issue: refusal == "", withdraw: refusal != "" && secret != nil, refusal: refusal}
}

func (i issuer) refusal(a account) string {
	const section = "machine.features.kubernetesTalosAPIAccess"
	switch {
	case a.deleting:
		return "the ServiceAccount is being deleted"
	case i.allowed == nil:
		return section + " is not enabled"
	case !slices.Contains(i.allowed.Namespaces, a.Namespace):
		return fmt.Sprintf("namespace %s is not in %s.allowedKubernetesNamespaces", a.Namespace, section)
	case len(a.roles) == 0:
		return "spec.roles names no role"
	}
	for _, role := range a.roles {
		if !slices.Contains(i.allowed.Roles, role) {
			return fmt.Sprintf("role %q is not in %s.allowedRoles", role, section)
		}
	}
	return ""
}

// wouldIssue reports whether existing credentials match this control plane's CAs, which they stop
// doing in a CA rotation.
func (i issuer) wouldIssue(existing credentials) bool {
	ca, err := pki.ParseCertificate(i.ca.Crt)
	return err == nil && existing.leaf.CheckSignatureFrom(ca) == nil && bytes.Equal(existing.cas, i.accepted)
}

func (i issuer) issue(a account) (*corev1.Secret, error) {
	ca, err := pki.ParseCA(i.ca)
	if err != nil {
		return nil, fmt.Errorf("read machine.ca: %w", err)
	}
	issued, err := ca.Issue(pki.Request{CommonName: a.String(), Organizations: a.roles, Client: true, Lifetime: lifetime}, i.now)
	if err != nil {
		return nil, err
	}
	text, err := clientconfig.NewConfig(contextName, []string{endpoint}, i.accepted, pki.Split(issued)).Bytes()
	if err != nil {
		return nil, fmt.Errorf("encode talosconfig: %w", err)
	}
	owner := metav1.OwnerReference{
		APIVersion: accountResource.GroupVersion().String(), Kind: constants.ServiceAccountResourceKind, Name: a.Name, UID: a.uid, Controller: new(true),
	}
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name: a.Name, Namespace: a.Namespace, OwnerReferences: []metav1.OwnerReference{owner},
			Labels: map[string]string{secretLabel: "true"}, Annotations: map[string]string{issuerKey: i.node},
		},
		Data: map[string][]byte{constants.TalosconfigFilename: text},
	}, nil
}

// credentials are the public parts of a talosconfig.
type credentials struct {
	// leaf is nil if the talosconfig cannot be read.
	leaf *x509.Certificate
	cas  []byte
}

func credentialsIn(secret *corev1.Secret) credentials {
	// Parse it here, because Talos's own parser panics on an empty context.
	var talosconfig struct {
		Contexts map[string]struct{ CA, Crt []byte }
	}
	if yaml.Unmarshal(secret.Data[constants.TalosconfigFilename], &talosconfig) != nil {
		return credentials{}
	}
	existing := talosconfig.Contexts[contextName]
	leaf, _ := pki.ParseCertificate(existing.Crt)
	return credentials{leaf: leaf, cas: existing.CA}
}
