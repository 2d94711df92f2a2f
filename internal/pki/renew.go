package pki

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"time"

	talosx509 "github.com/siderolabs/crypto/x509"
)

// Verify returns the certificate in a PEM text, if the text also has its key and the
// certificate is valid now under one of the CAs.
func Verify(stored, cas []byte, now time.Time) (*x509.Certificate, error) {
	pair, err := tls.X509KeyPair(stored, stored)
	if err != nil {
		return nil, err
	}
	_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: Pool(cas), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
	return pair.Leaf, err
}

// RenewAt returns when a stored certificate must be replaced: at half its lifetime, or
// now if it does not match the request or is not valid under one of the CAs.
func RenewAt(stored []byte, request Request, cas []byte, now time.Time) time.Time {
	leaf, err := Verify(stored, cas, now)
	if err != nil {
		return now
	}
	want := request.template()
	if leaf.Subject.CommonName != want.Subject.CommonName ||
		!slices.Equal(leaf.Subject.Organization, want.Subject.Organization) ||
		!slices.Equal(leaf.ExtKeyUsage, want.ExtKeyUsage) ||
		!slices.Equal(normalHosts(Hosts(leaf.DNSNames, leaf.IPAddresses)), normalHosts(request.Hosts)) {
		return now
	}
	return leaf.NotBefore.Add(leaf.NotAfter.Sub(leaf.NotBefore) / 2)
}

// Hosts returns a certificate's DNS names and IP addresses as one list.
func Hosts(names []string, addresses []net.IP) []string {
	hosts := slices.Clone(names)
	for _, address := range addresses {
		hosts = append(hosts, address.String())
	}
	return hosts
}

// Certificate is a request, its issuer, and the file in which the result is stored.
type Certificate struct {
	Request
	Path string
	CA   *talosx509.PEMEncodedCertificateAndKey
}

// Due returns when a stored certificate must be replaced, which is now if there is none.
func (c Certificate) Due(stored []byte, now time.Time) time.Time {
	if len(stored) == 0 {
		return now
	}
	return RenewAt(stored, c.Request, c.CA.Crt, now)
}

// Issue returns a new certificate and key. It refuses if the CA is not valid now.
func (c Certificate) Issue(now time.Time) ([]byte, error) {
	ca, err := ParseCA(c.CA)
	if err != nil {
		return nil, fmt.Errorf("read the CA for %s: %w", c.CommonName, err)
	}
	if now.After(ca.certificate.NotAfter) || now.Before(ca.certificate.NotBefore) {
		return nil, fmt.Errorf("issue certificate for %s: its CA is valid from %s to %s; check this host's clock",
			c.CommonName, ca.certificate.NotBefore.Format(time.RFC3339), ca.certificate.NotAfter.Format(time.RFC3339))
	}
	return ca.Issue(c.Request, now)
}
