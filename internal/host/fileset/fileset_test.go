package fileset

import (
	"io/fs"
	"os"
	"testing"
	"time"

	"github.com/siderolabs/crypto/x509"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/pki"
)

func TestWrite(t *testing.T) {
	authority, err := x509.NewSelfSignedCertificateAuthority()
	require.NoError(t, err)
	dir, ca, now := t.TempDir(), x509.NewCertificateAndKeyFromCertificateAuthority(authority), time.Now()
	set := Set{
		Dirs:  []string{dir + "/empty"},
		Files: []File{{Path: dir + "/secrets/file", Content: []byte("text")}},
		Certificates: []pki.Certificate{
			{Path: dir + "/secrets/long.pem", CA: ca, Request: pki.Request{Client: true, Lifetime: pki.Year}},
			{Path: dir + "/secrets/short.pem", CA: ca, Request: pki.Request{Client: true, Lifetime: pki.Day}},
		},
	}
	due, err := set.Write(now)
	require.NoError(t, err)
	assert.WithinDuration(t, now.Add(pki.Day/2), due, time.Minute)

	for name, want := range map[string]fs.FileMode{"/empty": 0o700, "/secrets": 0o700, "/secrets/file": 0o400, "/secrets/long.pem": 0o400} {
		info, err := os.Stat(dir + name)
		require.NoError(t, err)
		assert.Equal(t, want, info.Mode().Perm(), name)
	}
}

func TestHashTellsSetsApart(t *testing.T) {
	sets := [][]File{
		nil, {{Path: "a"}}, {{Path: "b"}}, {{Path: "a", Content: []byte("x")}}, {{Path: "a", Content: []byte("y")}},
		{{Path: "a"}, {Path: "b"}}, {{Path: "a", Content: []byte("\"b\" 0\n")}},
	}
	hashes := map[string]bool{}
	for _, set := range sets {
		hashes[Hash(set)] = true
	}
	assert.Len(t, hashes, len(sets))
	// If this hash changes, an upgrade of Thole restarts every service.
	assert.Equal(t, "7d4c7ed8820aa89d", Hash(sets[3]))
}
