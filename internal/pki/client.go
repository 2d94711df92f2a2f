package pki

import (
	"crypto/x509"
	"errors"
	"time"

	talosx509 "github.com/siderolabs/crypto/x509"
)

// VerifyClient verifies a TLS client's certificate chain, leaf first, against the CAs.
func VerifyClient(chain []*x509.Certificate, cas []*talosx509.PEMEncodedCertificate, now time.Time) error {
	if len(chain) == 0 {
		return errors.New("there is no certificate")
	}
	options := x509.VerifyOptions{
		Roots: Pool(Bundle(cas)), Intermediates: x509.NewCertPool(), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(options)
	return err
}
