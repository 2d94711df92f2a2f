package agent

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func configFlag(t *testing.T, text []byte) string {
	path := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(path, text, 0o600))
	return "--config=" + path
}

func TestAgentWithNoConfigStartsOnlyIfItCanGetOne(t *testing.T) {
	start := func(flags ...string) error {
		n, _ := openIn(t, t.TempDir(), flags...)
		return n.importConfig(t.Context())
	}
	assert.ErrorContains(t, start(), "this node has no machine config; give one with --config FILE")
	assert.ErrorContains(t, start(configFlag(t, []byte("junk"))), "config.yaml")
	assert.NoError(t, start("--maintenance-from=192.0.2.0/24"))
}

// systemd would otherwise restart the agent for ever after "talosctl reset".
func TestAgentThatWasResetStartsWithNoConfig(t *testing.T) {
	n, _ := openIn(t, t.TempDir())
	require.NoError(t, store.Entry[bool]("kept-was-reset").Save(n.store, true))
	assert.NoError(t, n.importConfig(t.Context()))
}

func TestStoredConfigOutlastsAMissingOrBadFile(t *testing.T) {
	dir := t.TempDir()
	start := func(flags ...string) (errorsLogged int) {
		n, env := openIn(t, dir, flags...)
		core, logs := observer.New(zap.ErrorLevel)
		n.log = zap.New(core)
		require.NoError(t, n.importConfig(t.Context()))
		assert.NotNil(t, resources.Model.Get(env))
		return logs.Len()
	}
	assert.Zero(t, start(configFlag(t, testconfig.Text(t, machine.TypeWorker))))
	assert.Zero(t, start())
	assert.Equal(t, 1, start(configFlag(t, []byte("junk"))))
	assert.Equal(t, 1, start("--config="+filepath.Join(dir, "absent.yaml")))
}

func TestUninstallUsesTheLastAgentsOptions(t *testing.T) {
	defaults, _ := openIn(t, t.TempDir())
	for _, disk := range []*store.Store{nil, defaults.store} {
		options, err := lastOptions(disk)
		require.NoError(t, err)
		assert.Equal(t, defaults.options, options)
	}

	n, _ := openIn(t, t.TempDir(), "--talos-version=1.13", "--maintenance-from=192.0.2.0/24", "--snapshot-every=0")
	n.options.SharedKernel = true
	require.NoError(t, optionsEntry.Save(n.store, n.options))
	require.NoError(t, n.store.Clear())
	options, err := lastOptions(n.store)
	require.NoError(t, err)
	assert.Equal(t, n.options, options, "the options outlast a reset")
}
