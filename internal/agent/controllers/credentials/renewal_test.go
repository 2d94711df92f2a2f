package credentials

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/host/fileset"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func TestTheAgentRenewsItsOwnCertificates(t *testing.T) {
	disk, err := store.Open(t.TempDir())
	require.NoError(t, err)
	node := testconfig.Node(t, machine.TypeControlPlane)
	var ahead atomic.Int64
	now := func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }

	var env *reconciletest.Env
	type certificates struct{ server, client, kubernetes string }
	valid := func() (h certificates) {
		env.Eventually(func(t *assert.CollectT) {
			api, kube := resources.APICerts.Get(env), resources.KubeAccess.Get(env)
			require.NotNil(t, api)
			require.NotNil(t, kube)
			h = certificates{string(api.Server.Crt) + string(api.Server.Key), string(api.Client.Crt) + string(api.Client.Key), kube.Certificate}
			// Each certificate has nearly half its lifetime left.
			for certificate, life := range map[string]time.Duration{h.server: pki.Day, h.client: pki.Day, h.kubernetes: pki.Year} {
				_, err := pki.Verify([]byte(certificate), append(pki.Bundle(api.AcceptedCAs), kube.CAs...), now().Add(life/2-time.Hour))
				require.NoError(t, err)
			}
		})
		return h
	}
	stop := func() {}
	restartAt := func(moved time.Duration) certificates {
		stop()
		ahead.Store(int64(moved))
		env = reconciletest.New(t)
		env.SetNode(node)
		stop = env.Start(Talos(disk, now), Kubernetes(disk, now))
		return valid()
	}

	first := restartAt(0)
	assert.True(t, first == restartAt(11*time.Hour), "a restart issues nothing")

	// Only the controller's own timer can trigger this renewal.
	leaf, err := pki.ParseCertificate([]byte(first.server))
	require.NoError(t, err)
	restartAt(time.Until(leaf.NotBefore.Add(leaf.NotAfter.Sub(leaf.NotBefore)/2)) - 300*time.Millisecond)
	env.Eventually(func(t *assert.CollectT) {
		renewed := valid()
		assert.True(t, renewed.server != first.server && renewed.client != first.client && renewed.kubernetes == first.kubernetes)
	})

	// The host was off until they had all expired.
	assert.True(t, restartAt(2*pki.Year).kubernetes != first.kubernetes)
}

// A pod or service restarts when its spec changes, and a spec includes a hash of its files. A
// renewal must not change it, since the programs reload their certificates by themselves.
func TestRenewalChangesOnlyCertificatesOfTheControlPlane(t *testing.T) {
	root, node := t.TempDir(), testconfig.Node(t, machine.TypeControlPlane)
	runAt := func(now time.Time) (specs []any, certificates map[string]string) {
		plan, findings := node.Plan()
		require.NoError(t, findings.Err())
		etcd := plan.Services[render.EtcdService]
		run, _ := resources.RunService("etcd", "", etcd)
		specs, certificates = []any{run}, map[string]string{}
		sets := []hostspec.FileSet{etcd.Files}
		for _, component := range plan.Components {
			specs, sets = append(specs, component.Pod, hostspec.HashFiles(component.Files.Files)), append(sets, component.Files)
		}

		for _, set := range sets {
			var moved hostspec.FileSet
			for _, certificate := range set.Certificates {
				certificate.Path = root + certificate.Path
				moved.Dirs, moved.Certificates = append(moved.Dirs, filepath.Dir(certificate.Path)), append(moved.Certificates, certificate)
			}
			due, err := fileset.Write(moved, now)
			require.NoError(t, err)
			assert.True(t, due.After(now))
			for _, certificate := range moved.Certificates {
				text, err := os.ReadFile(certificate.Path)
				require.NoError(t, err)
				leaf, err := pki.Verify(text, certificate.CA.Crt, now)
				require.NoError(t, err)
				certificates[certificate.Path] = leaf.SerialNumber.String()
			}
		}
		return specs, certificates
	}

	start := time.Now()
	specs, certificates := runAt(start)
	require.NotEmpty(t, certificates)
	_, early := runAt(start.Add(180 * pki.Day))
	assert.Equal(t, certificates, early)

	laterSpecs, renewed := runAt(start.Add(185 * pki.Day))
	assert.Equal(t, specs, laterSpecs)
	for path, serial := range certificates {
		assert.NotEqual(t, serial, renewed[path], path)
	}
}
