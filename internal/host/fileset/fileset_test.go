package fileset

import (
	"io/fs"
	"os"
	"testing"
	"time"

	"github.com/siderolabs/crypto/x509"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/pki"
)

func TestWrite(t *testing.T) {
	authority, err := x509.NewSelfSignedCertificateAuthority()
	require.NoError(t, err)
	dir, ca, now := t.TempDir(), x509.NewCertificateAndKeyFromCertificateAuthority(authority), time.Now()
	set := hostspec.FileSet{
		Dirs:  []string{dir + "/empty"},
		Files: []hostspec.File{{Path: dir + "/secrets/file", Content: []byte("text")}},
		Certificates: []pki.Certificate{
			{Path: dir + "/secrets/long.pem", CA: ca, Request: pki.Request{Client: true, Lifetime: pki.Year}},
			{Path: dir + "/secrets/short.pem", CA: ca, Request: pki.Request{Client: true, Lifetime: pki.Day}},
		},
	}
	due, err := Write(set, now)
	require.NoError(t, err)
	assert.WithinDuration(t, now.Add(pki.Day/2), due, time.Minute)

	for name, want := range map[string]fs.FileMode{"/empty": 0o700, "/secrets": 0o700, "/secrets/file": 0o400, "/secrets/long.pem": 0o400} {
		info, err := os.Stat(dir + name)
		require.NoError(t, err)
		assert.Equal(t, want, info.Mode().Perm(), name)
	}
}

func TestEnsureCertificate(t *testing.T) {
	epoch := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	authority, err := x509.NewSelfSignedCertificateAuthority(x509.Organization("test"), x509.NotBefore(epoch), x509.NotAfter(epoch.Add(pki.Year)))
	require.NoError(t, err)
	certificate := pki.Certificate{
		Request: pki.Request{CommonName: "node", Hosts: []string{"node", "192.0.2.1"}, Server: true, Lifetime: pki.Day},
		Path:    t.TempDir() + "/kept.pem", CA: x509.NewCertificateAndKeyFromCertificateAuthority(authority),
	}
	keep := func(now time.Time) ([]byte, time.Time) {
		text, due, err := EnsureCertificate(certificate, files.Private, now)
		require.NoError(t, err)
		stored, err := os.ReadFile(certificate.Path)
		require.NoError(t, err)
		require.Equal(t, text, stored)
		require.True(t, due.After(now))
		return text, due
	}

	first, due := keep(epoch)
	same, _ := keep(due.Add(-time.Second))
	assert.Equal(t, first, same)
	renewed, _ := keep(due)
	assert.NotEqual(t, pki.Split(first).Key, pki.Split(renewed).Key)
	setBack, _ := keep(epoch)
	assert.NotEqual(t, renewed, setBack)

	for _, wrong := range []time.Time{epoch.Add(-pki.Day), epoch.Add(2 * pki.Year)} {
		_, _, err := EnsureCertificate(certificate, files.Private, wrong)
		assert.ErrorContains(t, err, "check this host's clock")
	}
	untouched, _ := keep(epoch)
	assert.Equal(t, setBack, untouched)

	// A certificate that cannot be stored is still returned, and valid.
	certificate.Path += "/below"
	text, _, err := EnsureCertificate(certificate, files.Private, epoch)
	assert.Error(t, err)
	_, err = pki.Verify(text, certificate.CA.Crt, epoch)
	assert.NoError(t, err)
}
