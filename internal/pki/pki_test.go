package pki

import (
	"crypto/x509"
	"encoding/pem"
	"slices"
	"testing"
	"time"

	talosx509 "github.com/siderolabs/crypto/x509"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	epoch   = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	request = Request{CommonName: "node", Organizations: []string{"group"}, Hosts: []string{"node", "192.0.2.1"}, Server: true, Lifetime: Day}
)

func newCA(t *testing.T, options ...talosx509.Option) *talosx509.PEMEncodedCertificateAndKey {
	ca, err := talosx509.NewSelfSignedCertificateAuthority(append(options, talosx509.Organization("test"), talosx509.NotBefore(epoch), talosx509.NotAfter(epoch.Add(Year)))...)
	require.NoError(t, err)
	return talosx509.NewCertificateAndKeyFromCertificateAuthority(ca)
}

func issue(t *testing.T, pair *talosx509.PEMEncodedCertificateAndKey, request Request) []byte {
	ca, err := ParseCA(pair)
	require.NoError(t, err)
	issued, err := ca.Issue(request, epoch)
	require.NoError(t, err)
	return issued
}

func TestEveryKindOfCAIssues(t *testing.T) {
	for name, c := range map[string]struct {
		options []talosx509.Option
		leafKey x509.PublicKeyAlgorithm
	}{
		"Ed25519": {nil, x509.Ed25519},
		"ECDSA":   {[]talosx509.Option{talosx509.ECDSA(true)}, x509.ECDSA},
		"RSA":     {[]talosx509.Option{talosx509.RSA(true), talosx509.Bits(2048)}, x509.ECDSA},
	} {
		t.Run(name, func(t *testing.T) {
			ca := newCA(t, c.options...)
			issued := issue(t, ca, request)
			leaf, err := Verify(issued, ca.Crt, epoch)
			require.NoError(t, err)
			assert.Equal(t, c.leafKey, leaf.PublicKeyAlgorithm)
			assert.Equal(t, "CN=node,O=group", leaf.Subject.String())
			assert.Equal(t, request.Hosts, Hosts(leaf.DNSNames, leaf.IPAddresses))
			assert.Equal(t, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, leaf.ExtKeyUsage)
			assert.Equal(t, []time.Time{epoch.Add(-time.Minute), epoch.Add(Day)}, []time.Time{leaf.NotBefore, leaf.NotAfter})
			assert.False(t, leaf.IsCA)

			pair := Split(issued)
			assert.NotContains(t, string(pair.Crt), "PRIVATE KEY")
			public, err := PublicKey(pair.Key)
			require.NoError(t, err)
			block, _ := pem.Decode(public)
			assert.Equal(t, leaf.RawSubjectPublicKeyInfo, block.Bytes)
		})
	}
}

func TestParseCARejectsInvalidPairs(t *testing.T) {
	ca := newCA(t)
	for want, pair := range map[string]*talosx509.PEMEncodedCertificateAndKey{
		"both needed":        nil,
		"no PEM certificate": {Crt: ca.Key, Key: ca.Key},
		"no PEM private key": {Crt: ca.Crt, Key: ca.Crt},
		"not an RSA":         {Crt: ca.Crt, Key: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("noise")})},
		"does not belong":    {Crt: ca.Crt, Key: newCA(t).Key},
		"not that of a CA":   Split(issue(t, ca, request)),
	} {
		_, err := ParseCA(pair)
		assert.ErrorContains(t, err, want)
	}
}

func TestRenewAt(t *testing.T) {
	ca, now := newCA(t), epoch.Add(time.Hour)
	stored, halfway := issue(t, ca, request), epoch.Add(12*time.Hour-30*time.Second)
	with := func(change func(*Request)) Request {
		changed := request
		change(&changed)
		return changed
	}

	respelled := with(func(r *Request) { r.Hosts = []string{"::ffff:192.0.2.1", "NODE", "node", ""} })
	assert.Equal(t, halfway, RenewAt(stored, respelled, ca.Crt, now))
	assert.Equal(t, halfway, RenewAt(stored, request, Bundle([]*talosx509.PEMEncodedCertificate{{Crt: newCA(t).Crt}, {Crt: ca.Crt}}), now))

	for name, due := range map[string]time.Time{
		"another name":   RenewAt(stored, with(func(r *Request) { r.CommonName = "other" }), ca.Crt, now),
		"another group":  RenewAt(stored, with(func(r *Request) { r.Organizations = nil }), ca.Crt, now),
		"another use":    RenewAt(stored, with(func(r *Request) { r.Client = true }), ca.Crt, now),
		"a host less":    RenewAt(stored, with(func(r *Request) { r.Hosts = r.Hosts[:1] }), ca.Crt, now),
		"another CA":     RenewAt(stored, request, newCA(t).Crt, now),
		"no certificate": RenewAt(nil, request, ca.Crt, now),
		"another's key":  RenewAt(slices.Concat(Split(stored).Crt, ca.Key), request, ca.Crt, now),
	} {
		assert.Equal(t, now, due, name)
	}
}
