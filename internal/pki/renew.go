package pki

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	talosx509 "github.com/siderolabs/crypto/x509"

	"github.com/tholepin/thole/internal/host/files"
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

// Ensure returns the certificate and key in the file, and when they are next due for
// renewal. It first issues new ones if they are missing or due.
func (c Certificate) Ensure(access files.Access, now time.Time) ([]byte, time.Time, error) {
	stored, err := os.ReadFile(c.Path)
	// An unreadable file is replaced like a missing one. If the fault persists, the write
	// reports it.
	if err == nil {
		if due := RenewAt(stored, c.Request, c.CA.Crt, now); due.After(now) {
			return stored, due, nil
		}
	}

	ca, err := ParseCA(c.CA)
	if err != nil {
		return nil, now, fmt.Errorf("read the CA for %s: %w", c.CommonName, err)
	}
	if now.After(ca.certificate.NotAfter) || now.Before(ca.certificate.NotBefore) {
		return nil, now, fmt.Errorf("issue certificate for %s: its CA is valid from %s to %s; check this host's clock",
			c.CommonName, ca.certificate.NotBefore.Format(time.RFC3339), ca.certificate.NotAfter.Format(time.RFC3339))
	}
	issued, err := ca.Issue(c.Request, now)
	if err != nil {
		return nil, now, err
	}
	return issued, RenewAt(issued, c.Request, c.CA.Crt, now), files.Write(c.Path, issued, access)
}
