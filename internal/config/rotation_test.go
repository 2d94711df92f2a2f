package config_test

import (
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func TestANodeTakesEachStepOfARotation(t *testing.T) {
	load := func(text []byte, err error) *config.Config {
		require.NoError(t, err)
		cfg, findings := config.Load(text)
		require.NoError(t, findings.Err())
		return cfg
	}
	old, err := load(testconfig.Text(t, machine.TypeControlPlane), nil).Secrets()
	require.NoError(t, err)
	begun, err := old.BeginRotation(true, true)
	require.NoError(t, err)
	text, err := begun.Bytes()
	require.NoError(t, err)
	begun, err = config.ParseSecrets(text)
	require.NoError(t, err)
	require.True(t, begun.Rotating())
	rotated := begun.Rotated()
	require.False(t, rotated.Rotating())

	for _, role := range []machine.Type{machine.TypeControlPlane, machine.TypeWorker} {
		for _, text := range [][]byte{testconfig.Text(t, role), testconfig.Documents(t, role)} {
			current := load(text, nil)
			for _, step := range []config.RotationStep{config.AcceptNew, config.IssueFromNew, config.DropOld} {
				next := load(current.AtRotationStep(begun, step))
				var findings config.Findings
				render.Transition{Current: render.Node{Model: current.Model, Host: testconfig.Host()}, Next: render.Node{Model: next.Model, Host: testconfig.Host()}}.Check(&findings)
				require.NoError(t, findings.Err(), "%s at step %d", role, step)
				assert.True(t, rotated.Owns(next.Model))
				assert.Equal(t, step != config.DropOld, old.Owns(next.Model))
				if current = next; step == config.IssueFromNew {
					assert.Equal(t, next.Model, load(next.AtRotationStep(begun, config.AcceptNew)).Model, "a rotation that is run again does not go back")
				}
			}
			require.Len(t, current.Model.Cluster.AcceptedCAs, 1)
			assert.Equal(t, rotated.KubernetesCA().Crt, current.Model.Cluster.AcceptedCAs[0].Crt)
			assert.Equal(t, role == machine.TypeControlPlane, len(current.Model.Machine.CA.Key) > 0, "a worker gets no key")
		}
	}
}

func TestANodeWhoseClockIsBehindAcceptsNewCredentials(t *testing.T) {
	secrets, err := config.NewSecrets()
	require.NoError(t, err)
	admin, err := secrets.Admin()
	require.NoError(t, err)
	for _, text := range [][]byte{admin.Crt, secrets.TalosCA(), secrets.KubernetesCA().Crt} {
		certificate, err := pki.ParseCertificate(text)
		require.NoError(t, err)
		assert.Greater(t, time.Since(certificate.NotBefore), 10*time.Minute)
	}
}
