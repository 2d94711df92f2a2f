package pki

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	talosx509 "github.com/siderolabs/crypto/x509"
)

// ParseCertificate returns the first certificate in a PEM text.
func ParseCertificate(text []byte) (*x509.Certificate, error) {
	block := findBlock(text, "CERTIFICATE")
	if block == nil {
		return nil, errors.New("no PEM certificate found")
	}
	return x509.ParseCertificate(block.Bytes)
}

// ParseKey returns the first private key in a PEM text, whatever its label.
func ParseKey(text []byte) (crypto.Signer, error) {
	block := findBlock(text, "PRIVATE KEY")
	if block == nil {
		return nil, errors.New("no PEM private key found")
	}
	if key, err := x509.ParsePKCS8PrivateKey(block.Bytes); err == nil {
		if signer, ok := key.(crypto.Signer); ok {
			return signer, nil
		}
	}
	if key, err := x509.ParseECPrivateKey(block.Bytes); err == nil {
		return key, nil
	}
	if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
		return key, nil
	}
	return nil, errors.New("the private key is not an RSA, ECDSA or Ed25519 key")
}

// EncodeKey returns a private key as PEM.
func EncodeKey(key crypto.Signer) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, fmt.Errorf("encode key: %w", err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), nil
}

// PublicKey returns the public half of a PEM private key, as PEM.
func PublicKey(private []byte) ([]byte, error) {
	key, err := ParseKey(private)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}), err
}

// Split separates a certificate from the key that follows it.
func Split(text []byte) *talosx509.PEMEncodedCertificateAndKey {
	_, key := pem.Decode(text)
	return &talosx509.PEMEncodedCertificateAndKey{Crt: text[:len(text)-len(key)], Key: key}
}

// Bundle joins CA certificates into one PEM text.
func Bundle(cas []*talosx509.PEMEncodedCertificate) []byte {
	var bundle []byte
	for _, ca := range cas {
		bundle = append(append(bundle, bytes.TrimSpace(ca.Crt)...), '\n')
	}
	return bundle
}

// Pool returns the certificates of a PEM text as a pool.
func Pool(bundle []byte) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(bundle)
	return pool
}

func findBlock(text []byte, labelSuffix string) *pem.Block {
	for {
		var block *pem.Block
		if block, text = pem.Decode(text); block == nil || strings.HasSuffix(block.Type, labelSuffix) {
			return block
		}
	}
}
