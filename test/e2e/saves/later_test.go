//go:build e2e

package saves_test

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	talosx509 "github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/test/e2e/harness"
)

// yearsLater cannot move the clock, which the nodes share with the machine. It lets every
// certificate in the save that one of the cluster's CAs has issued end a year ago.
func (s suite) yearsLater(t *testing.T) {
	config, err := configloader.NewFromFile(s.ProcPath(s.IPs[0], "root"+paths.State+"/config.yaml"))
	require.NoError(t, err)
	cas := []*talosx509.PEMEncodedCertificateAndKey{config.Machine().Security().IssuingCA(), config.Cluster().IssuingCA(), config.Cluster().Etcd().CA(), config.Cluster().AggregatorCA()}

	var expired []string
	save := filepath.Join(cmp.Or(os.Getenv("THOLE_CLUSTER_DIR"), "/var/lib/thole-clusters"), "_saves", saveName)
	require.NoError(t, filepath.WalkDir(save, func(path string, entry fs.DirEntry, err error) error {
		if strings.HasSuffix(path, paths.ContainerdRoot) || strings.HasSuffix(path, paths.Programs) || strings.HasSuffix(path, paths.EtcdData) {
			return fs.SkipDir
		}
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		text, err := os.ReadFile(path)
		if changed := expire(t, text, cas); changed != nil {
			expired, err = append(expired, entry.Name()), replaceFile(path, changed)
		}
		return err
	}))
	t.Log(expired)
	assert.Subset(t, expired, []string{"apiserver.pem", "peer.pem", "client.pem"})
	assert.Equal(t, len(s.IPs), strings.Count(strings.Join(expired, " "), "kubelet-client-"))

	_, steps, err := harness.Program("thole", "cluster", "restore", s.Name(), saveName).Outputs()
	t.Log(steps)
	require.NoError(t, err)
	expectSaved(t, s.Cluster, s.published())
}

// expire returns a PEM text with its first certificate signed again, or nil if none of the CAs has issued it.
func expire(t *testing.T, text []byte, cas []*talosx509.PEMEncodedCertificateAndKey) []byte {
	certificate, err := pki.ParseCertificate(text)
	if err != nil || certificate.IsCA {
		return nil
	}
	for _, ca := range cas {
		issuer, issuerErr := pki.ParseCertificate(ca.Crt)
		key, keyErr := pki.ParseKey(ca.Key)
		require.NoError(t, errors.Join(issuerErr, keyErr))
		if certificate.CheckSignatureFrom(issuer) == nil {
			certificate.NotBefore, certificate.NotAfter = time.Now().Add(-2*pki.Year), time.Now().Add(-pki.Year)
			signed, err := x509.CreateCertificate(rand.Reader, certificate, issuer, certificate.PublicKey, key)
			require.NoError(t, err)
			encode := func(der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}) }
			require.Contains(t, string(text), string(encode(certificate.Raw)))
			return bytes.Replace(text, encode(certificate.Raw), encode(signed), 1)
		}
	}
	return nil
}

// replaceFile makes a new file, as a save may share the old one with a node.
func replaceFile(path string, text []byte) error {
	var old syscall.Stat_t
	return errors.Join(syscall.Stat(path, &old), os.Remove(path), os.WriteFile(path, text, fs.FileMode(old.Mode).Perm()), os.Chown(path, int(old.Uid), int(old.Gid)))
}
