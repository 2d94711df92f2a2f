package pki

import (
	"crypto/tls"
	"errors"
)

// Pinned returns the TLS settings of a client or a server that presents own, a certificate followed
// by its key, and accepts only the certificate peer.
func Pinned(own, peer []byte) (*tls.Config, error) {
	pair, err := tls.X509KeyPair(own, own)
	if err != nil {
		return nil, err
	}
	expected, err := ParseCertificate(peer)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{"h2"}, Certificates: []tls.Certificate{pair}, SessionTicketsDisabled: true,
		// These two leave the whole check to VerifyConnection.
		InsecureSkipVerify: true, ClientAuth: tls.RequireAnyClientCert,
		VerifyConnection: func(connection tls.ConnectionState) error {
			if len(connection.PeerCertificates) == 0 || !connection.PeerCertificates[0].Equal(expected) {
				return errors.New("the certificate is not the one that was registered")
			}
			return nil
		},
	}, nil
}
