//go:build e2e

package methods

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	talosx509 "github.com/siderolabs/crypto/x509"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/test/e2e/harness"
)

// served returns the serial number of the certificate on one of the node's ports.
func (n node) served(ctx context.Context, port string) (serial string) {
	// The handshake may go on to fail, for want of a client certificate.
	conn, err := (&tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
		serial = state.PeerCertificates[0].SerialNumber.String()
		return nil
	}}}).DialContext(ctx, "tcp", net.JoinHostPort(n.ip, port))
	if err == nil {
		_ = conn.Close()
	}
	return serial
}

// testRenewal cannot move the clock, which the node shares with the machine. It
// puts the same certificates in place as issued 200 days ago.
func (n node) testRenewal(t *testing.T) {
	cluster, apiServer := n.config(t).Cluster(), render.ComponentDir("kube-apiserver")+"/secrets"
	issuers := map[string]*talosx509.PEMEncodedCertificateAndKey{
		paths.EtcdSecrets + "/server.pem": cluster.Etcd().CA(), paths.EtcdSecrets + "/peer.pem": cluster.Etcd().CA(), apiServer + "/etcd-client.pem": cluster.Etcd().CA(),
		apiServer + "/apiserver.pem": cluster.IssuingCA(), render.ComponentDir("kube-scheduler") + "/secrets/client.pem": cluster.IssuingCA(),
	}
	c := n.client(t)
	before := processes(t.Context(), t, c)

	for path, pair := range issuers {
		current, err := pki.ParseCertificate([]byte(n.talosctl("read", path).Run(t)))
		require.NoError(t, err)
		ca, err := pki.ParseCA(pair)
		require.NoError(t, err)
		aged, err := ca.Issue(pki.Request{
			CommonName: current.Subject.CommonName, Organizations: current.Subject.Organization, Hosts: pki.Hosts(current.DNSNames, current.IPAddresses),
			Server: slices.Contains(current.ExtKeyUsage, x509.ExtKeyUsageServerAuth), Client: slices.Contains(current.ExtKeyUsage, x509.ExtKeyUsageClientAuth),
			Lifetime: pki.Year,
		}, time.Now().Add(-200*pki.Day))
		require.NoError(t, err)
		n.shell(fmt.Sprintf("cp -p %[1]s %[1]s.aged; cat >%[1]s.aged; mv %[1]s.aged %[1]s", path)).With(string(aged)).Run(t)
	}
	// The agent would look again within five minutes; a restart makes it look now.
	n.shell(fmt.Sprint("kill -9 ", before["agent"].Pid)).Run(t)

	ports := map[string]string{paths.EtcdSecrets + "/server.pem": "2379", paths.EtcdSecrets + "/peer.pem": "2380", apiServer + "/apiserver.pem": "6443"}
	for path := range issuers {
		harness.Eventually(t, func(collect *assert.CollectT) {
			renewed, err := pki.ParseCertificate([]byte(n.OnNode(n.ip, "cat", path).Run(collect)))
			require.NoError(collect, err)
			require.True(collect, renewed.NotAfter.After(time.Now().Add(300*pki.Day)), path)
			if port, ok := ports[path]; ok {
				assert.Equal(collect, renewed.SerialNumber.String(), n.served(t.Context(), port), path)
			}
		})
	}

	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, "true", n.talosctl("get", "machinestatus", "-o", "jsonpath={.spec.status.ready}").Run(t))
	})
	n.Kubectl("create", "configmap", "after-renewal").Run(t)
	after := processes(t.Context(), t, n.client(t))
	for _, program := range []string{"etcd", "kubelet", "kube-apiserver", "kube-controller", "kube-scheduler"} {
		require.Contains(t, before, program)
		assert.Equal(t, before[program].Pid, after[program].GetPid(), program)
	}
}
