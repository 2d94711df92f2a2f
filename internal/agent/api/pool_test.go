package api

import (
	"context"
	"crypto/tls"
	"errors"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	machinetype "github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/resources"
)

// fakePool has the claim "ours".
type fakePool struct {
	t            *testing.T
	host, client []byte
}

func selfSigned(t *testing.T) []byte {
	text, err := pki.SelfSigned(pki.Request{CommonName: "pool", Client: true, Lifetime: pki.Day}, time.Now())
	require.NoError(t, err)
	return text
}

func newPool(t *testing.T) fakePool { return fakePool{t, selfSigned(t), selfSigned(t)} }

func (p fakePool) TLS() *tls.Config {
	security, err := pki.Pinned(p.host, p.client)
	require.NoError(p.t, err)
	return security
}

func (p fakePool) Take(_ context.Context, claim string) error { return p.Holds(claim) }

func (fakePool) Holds(claim string) error {
	if claim != "ours" {
		return errors.New("another claim")
	}
	return nil
}

func (p fakePool) dial(n *testNode, client []byte) *grpc.ClientConn {
	security, err := pki.Pinned(client, p.host)
	require.NoError(p.t, err)
	security.ServerName = resources.PoolServerName
	conn, err := grpc.NewClient("passthrough:///"+n.server.address, grpc.WithNoProxy(), grpc.WithTransportCredentials(credentials.NewTLS(security)))
	require.NoError(p.t, err)
	p.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestAFreeHostAnswersOnlyItsPool(t *testing.T) {
	pool := newPool(t)
	n := newNode(t, "127.0.0.2", freePort(t), Node{MaintenanceFrom: loopback, Pool: pool}).listen()
	assertCode(t, codes.OK, invoke(callContext(t), pool.dial(n, pool.client), machinePrefix+"Version"))
	assertCode(t, codes.Unavailable, invoke(callContext(t), pool.dial(n, selfSigned(t)), machinePrefix+"Version"), "another pool")
	assertCode(t, codes.Unavailable, invoke(callContext(t), n.dial(n.server.address, nil), machinePrefix+"Version"), "maintenance mode")
	assertCode(t, codes.Unavailable, invoke(callContext(t), newPool(t).dial(n, pool.client), machinePrefix+"Version"), "another host was expected")
}

func TestWhatAPoolMayDoToANode(t *testing.T) {
	pool := newPool(t)
	n := newNode(t, "127.0.0.2", freePort(t), Node{Pool: pool}).withoutMethods().configure(machinetype.TypeControlPlane).listen()
	conn := pool.dial(n, pool.client)
	for claim, want := range map[string][]string{
		"ours":  {machinePrefix + "ApplyConfiguration", machinePrefix + "EtcdLeaveCluster", machinePrefix + "Reset", machinePrefix + "Version", statePrefix + "Get"},
		"other": {machinePrefix + "Version", statePrefix + "Get"},
	} {
		var reached []string
		for _, method := range everyMethod(t) {
			if err := invoke(callContext(t, resources.PoolClaimKey, claim), conn, method); status.Code(err) == reachedCode {
				assert.Equal(t, string(role.Reader), status.Convert(err).Message())
				reached = append(reached, method)
			}
		}
		assert.ElementsMatch(t, want, reached)
	}
	assertCode(t, codes.Unavailable, invoke(callContext(t), pool.dial(n, clientCertificate(t, role.Admin)), machinePrefix+"Version"), "an administrator who asks for the pool's name")
}

func TestOnlyThePoolsResetPurges(t *testing.T) {
	pool, intents := newPool(t), make(chan resources.Lifecycle, 1)
	n := newNode(t, "127.0.0.2", freePort(t), Node{Pool: pool, Begin: func(_ context.Context, intent resources.Lifecycle) (string, error) {
		intents <- intent
		return "", nil
	}}).configure(machinetype.TypeWorker).listen()
	_, err := n.as(role.Admin).Reset(callContext(t, poolKey, "true"), &machine.ResetRequest{})
	require.NoError(t, err)
	assert.False(t, (<-intents).Purge)

	// A worker without a certificate is one whose control planes are gone.
	resources.APICerts.Remove(n)
	n.Eventually(func(c *assert.CollectT) { assert.Contains(c, n.Wait("apid").Reason, "certificate") })
	n.Eventually(func(c *assert.CollectT) {
		assert.NoError(c, invoke(callContext(t), pool.dial(n, pool.client), machinePrefix+"Version"))
	})
	_, err = machine.NewMachineServiceClient(pool.dial(n, pool.client)).Reset(callContext(t, resources.PoolClaimKey, "ours"), &machine.ResetRequest{})
	require.NoError(t, err)
	assert.True(t, (<-intents).Purge)
}
