package capi

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tholepin/thole/internal/capi/v1alpha1"
	"github.com/tholepin/thole/internal/cluster/member"
)

// hostCertificateKey is the key, in a credential's Secret, of the certificate that the host must present.
const hostCertificateKey = "host.crt"

// hostAPI has the calls of member.Pooled, so that tests can fake hosts.
type hostAPI interface {
	Observe(context.Context) (member.PoolObservation, error)
	Configure(ctx context.Context, claim string, config []byte) error
	LeaveEtcd(ctx context.Context, claim string) error
	Release(ctx context.Context, claim string) error
}

type dialer func(netip.Addr, *corev1.Secret) (hostAPI, error)

func dialHost(address netip.Addr, credential *corev1.Secret) (hostAPI, error) {
	return member.NewPooled(address, credential.Data[hostCertificateKey], slices.Concat(credential.Data[corev1.TLSCertKey], []byte("\n"), credential.Data[corev1.TLSPrivateKeyKey]))
}

// contact is a host that has answered.
type contact struct {
	hostAPI
	member.PoolObservation
	address netip.Addr
}

// observe asks a host for its state.
func (p *provider) observe(ctx context.Context, host *v1alpha1.TholeHost) (c contact, err error) {
	if c.address, err = netip.ParseAddr(host.Spec.Address); err != nil {
		return c, fmt.Errorf("read spec.address: %w", err)
	}
	credential, err := p.credential(ctx, host)
	if err != nil {
		return c, fmt.Errorf("read the host's credential: %w", err)
	}
	if c.hostAPI, err = p.dial(c.address, credential); err != nil {
		return c, fmt.Errorf("read Secret %s: %w", credential.Name, err)
	}
	if c.PoolObservation, err = c.Observe(ctx); err != nil {
		return c, fmt.Errorf("ask the host at %s: %w", c.address, err)
	}
	if c.ProviderID != host.Spec.ProviderID {
		return c, fmt.Errorf("the host at %s is %s, and not spec.providerID", c.address, c.ProviderID)
	}
	return c, nil
}

// credential reads a host's Secret live, so that the manager needs no right to list Secrets. It
// remembers that of a claimed host, because a namespace's deletion takes the Secret before the release.
func (p *provider) credential(ctx context.Context, host *v1alpha1.TholeHost) (*corev1.Secret, error) {
	secret := new(corev1.Secret)
	err := p.live.Get(ctx, client.ObjectKey{Namespace: host.Namespace, Name: host.Spec.CredentialSecret}, secret)
	if host.Spec.Claim == nil {
		return secret, err
	}
	if last, known := p.credentials.Get(host.UID); known && apierrors.IsNotFound(err) {
		secret, err = last.(*corev1.Secret), nil
	}
	if err == nil {
		p.credentials.Set(host.UID, secret, p.options.ProbePeriod+time.Hour)
	}
	return secret, err
}
