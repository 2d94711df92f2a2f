// Package pki issues certificates from a machine config's CAs, and decides when a
// stored one is due for renewal.
//
// A certificate and its key are always together in one PEM text, so that replacing a
// single file renews both. Every renewal makes a new key. The current time is always a
// parameter, and nothing here reads or writes a file.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	talosx509 "github.com/siderolabs/crypto/x509"
)

// Lifetimes in use.
const (
	Day  = 24 * time.Hour
	Year = 365 * Day
)

// clockSkew is how far a peer's clock may be behind ours.
const clockSkew = time.Minute

// Request describes a certificate.
type Request struct {
	CommonName    string
	Organizations []string
	// Hosts are DNS names and IP addresses.
	Hosts          []string
	Server, Client bool
	Lifetime       time.Duration
}

// CA signs certificates.
type CA struct {
	certificate *x509.Certificate
	key         crypto.Signer
}

// ParseCA reads a CA's certificate and key from a machine config.
func ParseCA(pair *talosx509.PEMEncodedCertificateAndKey) (*CA, error) {
	if pair == nil || len(pair.Crt) == 0 || len(pair.Key) == 0 {
		return nil, errors.New("a certificate and a key are both needed")
	}
	certificate, err := ParseCertificate(pair.Crt)
	if err != nil {
		return nil, err
	}
	key, err := ParseKey(pair.Key)
	if err != nil {
		return nil, err
	}
	if !certificate.IsCA {
		return nil, errors.New("the certificate is not that of a CA")
	}
	if public, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool }); !ok || !public.Equal(certificate.PublicKey) {
		return nil, errors.New("the key does not belong to the certificate")
	}
	return &CA{certificate: certificate, key: key}, nil
}

// Issue returns a new certificate followed by its new key.
func (ca *CA) Issue(request Request, now time.Time) ([]byte, error) {
	key, keyPEM, err := newKey(ca.certificate)
	if err != nil {
		return nil, err
	}
	certificate, err := ca.Sign(request, key.Public(), now)
	return append(certificate, keyPEM...), err
}

// Sign returns a certificate for the given public key.
func (ca *CA) Sign(request Request, public crypto.PublicKey, now time.Time) ([]byte, error) {
	template := request.template()
	template.NotBefore, template.NotAfter = now.Add(-clockSkew), now.Add(request.Lifetime)
	der, err := x509.CreateCertificate(rand.Reader, template, ca.certificate, public, ca.key)
	if err != nil {
		return nil, fmt.Errorf("sign certificate for %s: %w", request.CommonName, err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), nil
}

// NewCSR returns a signing request and its new key, of a type that suits issuer.
func NewCSR(request Request, issuer *x509.Certificate) (csr, key []byte, err error) {
	signer, key, err := newKey(issuer)
	if err != nil {
		return nil, nil, err
	}
	template := request.template()
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject: template.Subject, DNSNames: template.DNSNames, IPAddresses: template.IPAddresses,
	}, signer)
	if err != nil {
		return nil, nil, fmt.Errorf("make signing request for %s: %w", request.CommonName, err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}), key, nil
}

// SelfSigned returns a throwaway server certificate followed by its key.
func SelfSigned(request Request, now time.Time) ([]byte, error) {
	ca := &CA{certificate: request.template()}
	key, keyPEM, err := newKey(ca.certificate)
	if err != nil {
		return nil, err
	}
	ca.key = key
	certificate, err := ca.Sign(request, key.Public(), now)
	return append(certificate, keyPEM...), err
}

func (r Request) template() *x509.Certificate {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: r.CommonName, Organization: r.Organizations},
		KeyUsage:              x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
	}
	if r.Server {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	if r.Client {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	}
	for _, host := range normalHosts(r.Hosts) {
		if addr, err := netip.ParseAddr(host); err == nil {
			template.IPAddresses = append(template.IPAddresses, addr.AsSlice())
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template
}

// normalHosts returns the hosts in canonical form, sorted and without duplicates.
func normalHosts(hosts []string) []string {
	var normal []string
	for _, host := range hosts {
		if addr, err := netip.ParseAddr(host); err == nil {
			host = addr.Unmap().WithZone("").String()
		}
		if host != "" {
			normal = append(normal, strings.ToLower(host))
		}
	}
	slices.Sort(normal)
	return slices.Compact(normal)
}

// newKey makes an Ed25519 key for an Ed25519 issuer, and otherwise a P-256 key, which
// is quick to make and works wherever an RSA issuer does.
func newKey(issuer *x509.Certificate) (key crypto.Signer, keyPEM []byte, err error) {
	if issuer.PublicKeyAlgorithm == x509.Ed25519 {
		_, key, err = ed25519.GenerateKey(rand.Reader)
	} else {
		key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("generate key: %w", err)
	}
	keyPEM, err = EncodeKey(key)
	return key, keyPEM, err
}
