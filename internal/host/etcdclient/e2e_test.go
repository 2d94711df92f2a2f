//go:build e2e

package etcdclient

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tholepin/thole/test/e2e/bareapi"
)

func TestMain(m *testing.M) { bareapi.Main(m) }

func TestEtcdKeepsTheContract(t *testing.T) { testContract(t, startEtcd) }

func startEtcd(t *testing.T, ca authority, host string) (loseQuorum func()) {
	pairFile, caFile := filepath.Join(t.TempDir(), "pair.pem"), filepath.Join(t.TempDir(), "ca.crt")
	require.NoError(t, os.WriteFile(pairFile, serverCertificate(t, ca), 0o600))
	require.NoError(t, os.WriteFile(caFile, ca.Crt, 0o600))
	clientURL, peerURL := "https://"+address(host), "http://"+host+":2380"
	bareapi.StartEtcd(t, "--name="+host, "--initial-cluster="+host+"="+peerURL,
		"--listen-client-urls="+clientURL, "--advertise-client-urls="+clientURL, "--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL,
		"--cert-file="+pairFile, "--key-file="+pairFile, "--trusted-ca-file="+caFile, "--client-cert-auth")

	// A second voter that never starts leaves the first without a majority.
	return func() {
		require.NoError(t, With(t.Context(), ca, host, func(ctx context.Context, client *clientv3.Client) error {
			_, err := client.MemberAdd(ctx, []string{"http://127.0.0.9:2380"})
			return err
		}))
	}
}

func TestHostThatRefusesConnectionsIsAlive(t *testing.T) {
	// The test's network has only a loopback link, and so no route to this address.
	const unreachable = "192.0.2.1"
	assert.False(t, Alive(t.Context(), []string{unreachable}))
	assert.True(t, Alive(t.Context(), []string{unreachable, "127.0.0.9"}))
}
