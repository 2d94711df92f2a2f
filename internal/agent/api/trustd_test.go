package api

import (
	"crypto/x509"
	"encoding/pem"
	"slices"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/security"
	machinetype "github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/resources"
)

func TestTrustd(t *testing.T) {
	n := startControlPlane(t, Node{})
	n.awaitService("trustd")
	client, token := security.NewSecurityServiceClient(n.dial(n.server.trustdAddress, nil)), resources.Model.Get(n).Machine.Token
	issuer, err := pki.ParseCertificate(clusterCA(t).Crt)
	require.NoError(t, err)
	csr, key, err := pki.NewCSR(pki.Request{CommonName: "worker", Organizations: []string{string(role.Admin)}, Hosts: []string{"worker", "192.0.2.7"}}, issuer)
	require.NoError(t, err)

	t.Run("signs a server's certificate with no roles", func(t *testing.T) {
		reply, err := client.Certificate(callContext(t, "token", token), &security.CertificateRequest{Csr: csr})
		require.NoError(t, err)
		issued := slices.Concat(reply.Crt, key)
		leaf, err := pki.Verify(issued, reply.Ca, time.Now())
		require.NoError(t, err)
		assert.Equal(t, []string{"worker", "192.0.2.7"}, pki.Hosts(leaf.DNSNames, leaf.IPAddresses))
		assert.Empty(t, leaf.Subject.Organization)
		assert.Equal(t, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, leaf.ExtKeyUsage)
		assertCode(t, codes.Unavailable, invoke(callContext(t), n.dial(n.server.address, issued), machinePrefix+"Version"))
	})

	t.Run("needs the token", func(t *testing.T) {
		for _, metadata := range [][]string{nil, {"token", ""}, {"token", token + "x"}, {"token", "wrong", "token", token}} {
			_, err := client.Certificate(callContext(t, metadata...), &security.CertificateRequest{Csr: csr})
			assertCode(t, codes.Unauthenticated, err)
		}
	})

	t.Run("refuses bad requests", func(t *testing.T) {
		block, _ := pem.Decode(csr)
		block.Bytes[len(block.Bytes)-1] ^= 1
		for name, text := range map[string][]byte{"empty": nil, "a key": key, "badly signed": pem.EncodeToMemory(block)} {
			_, err := client.Certificate(callContext(t, "token", token), &security.CertificateRequest{Csr: text})
			assertCode(t, codes.InvalidArgument, err, name)
		}
		_, err := client.Certificate(callContext(t, "token", token), &security.CertificateRequest{Csr: make([]byte, maxCSRSize+1)})
		assertCode(t, codes.ResourceExhausted, err)
	})

	t.Run("does not run on a worker", func(t *testing.T) {
		worker := newNode(t, "127.0.0.3", freePort(t), Node{}).configure(machinetype.TypeWorker)
		chosen, err := worker.server.chooseTrustd(worker)
		assert.NoError(t, err)
		assert.Nil(t, chosen)
	})
}
