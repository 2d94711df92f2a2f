// Package pool is a host's side of a Cluster API pool: its credential, its claim and its status.
//
// The credential and the claim outlast a reset. The host itself checks the claim of each call that
// configures or resets it, so a provider that acts on stale objects, or two providers at once, can
// neither give it to a second machine nor wipe it under the first.
package pool

import (
	"crypto/tls"
	"errors"
	"time"

	"github.com/google/uuid"

	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/resources"
)

// Stored is the identity of a host that is registered.
const Stored store.Mirrored[Identity] = store.KeepOnResetPrefix + "pool"

// Identity is what a host and its pool know each other by. Each accepts exactly one certificate of
// the other's, whatever its dates, so no CA and no renewal is needed.
type Identity struct {
	// ProviderID names the host, and begins the provider ID of each Node that it has.
	ProviderID string `json:"providerID"`
	// Own is the host's certificate and key, in PEM.
	Own string `json:"own"`
	// Pool is the pool's certificate, in PEM. The host does not keep that one's key.
	Pool string `json:"pool"`
}

// Validate implements store.Validator.
func (i Identity) Validate() error {
	_, ownErr := tls.X509KeyPair([]byte(i.Own), []byte(i.Own))
	_, poolErr := pki.ParseCertificate([]byte(i.Pool))
	return errors.Join(ownErr, poolErr)
}

// NewIdentity returns an identity with new keys, and the pool's certificate and key. It keeps the
// provider ID of an earlier identity, because a Node's cannot change.
func NewIdentity(earlier *Identity, now time.Time) (identity Identity, forPool []byte, err error) {
	identity.ProviderID = "thole://" + uuid.NewString()
	if earlier != nil {
		identity.ProviderID = earlier.ProviderID
	}
	own, ownErr := pki.SelfSigned(pki.Request{CommonName: identity.ProviderID, Hosts: []string{resources.PoolServerName}, Server: true, Lifetime: 100 * pki.Year}, now)
	forPool, poolErr := pki.SelfSigned(pki.Request{CommonName: "pool", Client: true, Lifetime: 100 * pki.Year}, now)
	identity.Own, identity.Pool = string(own), string(pki.Split(forPool).Crt)
	return identity, forPool, errors.Join(ownErr, poolErr)
}
