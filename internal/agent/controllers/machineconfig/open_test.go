package machineconfig

import (
	"bytes"
	"os"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func TestAnyOneFileOfTheConfigMayBeDamaged(t *testing.T) {
	for _, name := range []string{configEntry, "rollout.json", "rollout.mirror.json", "staged.json"} {
		for kind, damage := range map[string]func([]byte) []byte{
			"gone":    func([]byte) []byte { return nil },
			"empty":   func([]byte) []byte { return []byte{} },
			"garbage": func([]byte) []byte { return []byte("\x00\xff{") },
			"short":   func(text []byte) []byte { return text[:bytes.LastIndexByte(text[:len(text)-1], '\n')+1] },
		} {
			dir := t.TempDir()
			a := start(t, dir, "1")
			a.apply("stored", resources.Now)
			a.apply("staged", resources.NextBoot)
			text, err := a.store.Read(name)
			require.NoError(t, err)
			require.NoError(t, a.store.Remove(name))
			if damaged := damage(text); damaged != nil {
				require.NoError(t, a.store.Write(name, damaged))
			}

			assert.Equal(t, "stored", start(t, dir, "1").name(), "%s %s", name, kind)
			restored, err := Stored(a.store)
			require.NoError(t, err)
			assert.Equal(t, named(t, "stored"), restored, "%s %s", name, kind)
		}
	}
}

func TestFileThatWasEditedIsApplied(t *testing.T) {
	dir := t.TempDir()
	a := start(t, dir, "1")
	a.apply("stored", resources.Now)
	require.NoError(t, os.WriteFile(a.store.Path(configEntry), named(t, "edited"), 0o600))
	assert.Equal(t, "edited", start(t, dir, "1").name())
}

func TestStoredConfigThatWouldBeRefusedTodayStillRuns(t *testing.T) {
	dir := t.TempDir()
	disk, err := store.Open(dir)
	require.NoError(t, err)
	refused := testconfig.Text(t, machine.TypeWorker, "machine: {nodeLabels: {name: old, 'not a label': x}}")
	require.NoError(t, disk.Write(configEntry, refused))

	a := start(t, dir, "1")
	_, err = a.Apply(t.Context(), resources.ApplyRequest{Text: refused})
	require.Error(t, err)
	assert.Equal(t, "old", a.name())
	a.env.Start(Controller(zap.NewAtomicLevel()))
	diagnostic := resources.Diagnostics.ID("stored-config")
	a.env.Eventually(func(t *assert.CollectT) {
		require.NotNil(t, diagnostic.Get(a.env))
		assert.Contains(t, diagnostic.Get(a.env).Message, "not a label")
	})

	a.apply("better", resources.Now)
	a.env.Eventually(func(t *assert.CollectT) { assert.Nil(t, diagnostic.Get(a.env)) })
}
