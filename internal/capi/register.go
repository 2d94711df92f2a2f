package capi

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tholepin/thole/internal/capi/v1alpha1"
	"github.com/tholepin/thole/internal/cluster/member"
	"github.com/tholepin/thole/internal/pki"
)

// Entry is how a user wants a host to appear in the pool. Name and Address default to the host's own.
type Entry struct {
	Name, FailureDomain string
	Address             netip.Addr
	Labels              map[string]string
}

// Check refuses what the API server would.
func (e Entry) Check() error {
	if problems := validation.IsDNS1123Subdomain(e.Name); e.Name != "" && len(problems) > 0 {
		return fmt.Errorf("%q cannot name a TholeHost; use lower-case letters, digits, hyphens and dots", e.Name)
	}
	if a := e.Address; a.Zone() != "" || a.IsUnspecified() || a.IsLoopback() || a.IsMulticast() || a.Is4In6() {
		return fmt.Errorf("the management cluster could not reach the host at %s", a)
	}
	return metavalidation.ValidateLabels(e.Labels, field.NewPath("label")).ToAggregate()
}

// Objects returns a host's Secret and TholeHost, as YAML without a namespace. client is the pool's
// certificate, followed by its key.
func (e Entry) Objects(seen member.PoolObservation, hostCertificate, client []byte) ([]byte, error) {
	if !e.Address.IsValid() {
		if len(seen.Host.Addresses) == 0 {
			return nil, errors.New("this host has no address; give one with --address")
		}
		e.Address = seen.Host.Addresses[0]
	}
	if e.Name = cmp.Or(e.Name, seen.Host.ShortName()); e.Name == "" {
		return nil, errors.New("this host has no name; give one with --name")
	}
	pair := pki.Split(client)
	secret := &corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		// The name is from the provider ID, so that a second host of the same name cannot replace the first one's credential.
		ObjectMeta: metav1.ObjectMeta{Name: strings.Replace(seen.ProviderID, "://", "-host-", 1), Labels: map[string]string{"clusterctl.cluster.x-k8s.io/move": ""}},
		Type:       corev1.SecretTypeTLS,
		Data:       map[string][]byte{hostCertificateKey: hostCertificate, corev1.TLSCertKey: pair.Crt, corev1.TLSPrivateKeyKey: pair.Key},
	}
	return documents(secret, &v1alpha1.TholeHost{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "TholeHost"},
		ObjectMeta: metav1.ObjectMeta{Name: e.Name, Labels: e.Labels},
		Spec:       v1alpha1.TholeHostSpec{Address: e.Address.String(), ProviderID: seen.ProviderID, CredentialSecret: secret.Name, FailureDomain: e.FailureDomain},
	})
}
