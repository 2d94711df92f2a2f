package machineconfig

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

type agent struct {
	*Manager
	t   *testing.T
	env *reconciletest.Env
}

func start(t *testing.T, dir, boot string, conflicts ...Conflict) agent {
	disk, err := store.Open(dir)
	require.NoError(t, err)
	env := reconciletest.New(t)
	resources.HostFacts.Put(env, testconfig.Host())
	resources.Boot.Put(env, resources.BootID{ID: boot})
	manager, err := Open(t.Context(), env.State, disk, conflicts...)
	require.NoError(t, err)
	return agent{Manager: manager, t: t, env: env}
}

func named(t *testing.T, name string) []byte {
	return testconfig.Text(t, machine.TypeWorker, "machine: {nodeLabels: {name: "+name+"}}")
}

func (a agent) apply(name string, when resources.When) {
	_, err := a.Apply(a.t.Context(), resources.ApplyRequest{Text: named(a.t, name), When: when, Timeout: time.Minute})
	require.NoError(a.t, err)
}

func (a agent) name() string {
	if model := resources.Model.Get(a.env); model != nil {
		return model.Node.Labels["name"]
	}
	return ""
}

func TestWhatIsNotAcceptedChangesNothing(t *testing.T) {
	dir := t.TempDir()
	a := start(t, dir, "1", func(_ *render.Node, next render.Node, findings *config.Findings) {
		if next.Node.Labels["name"] == "clash" {
			findings.Refuse("machine.type", "it clashes")
		}
	})
	a.apply("good", resources.Now)

	for want, request := range map[string]resources.ApplyRequest{
		"not valid YAML":                {Text: []byte("{")},
		"cannot be set":                 {Text: testconfig.Text(t, machine.TypeWorker, "machine: {kubelet: {extraArgs: {config: x}}}")},
		"it clashes":                    {Text: named(t, "clash")},
		resources.ErrConfigured.Error(): {Text: named(t, "anonymous"), FirstOnly: true},
	} {
		_, err := a.Apply(t.Context(), request)
		assert.ErrorContains(t, err, want)
	}
	result, err := a.Apply(t.Context(), resources.ApplyRequest{Text: named(t, "dry"), DryRun: true})
	require.NoError(t, err)
	assert.Regexp(t, `(?s)Would restart: nothing.*- +name: good\n\+ +name: dry`, result.Preview)

	assert.Equal(t, "good", a.name())
	assert.Equal(t, "good", start(t, dir, "1").name())
}

func TestStagedConfigWaitsForABootAndNotForARestart(t *testing.T) {
	dir := t.TempDir()
	a := start(t, dir, "1")
	a.apply("first", resources.NextBoot)
	a.apply("staged", resources.NextBoot)
	assert.Equal(t, "first", a.name())
	assert.Equal(t, "first", start(t, dir, "1").name())

	a = start(t, dir, "2")
	assert.Equal(t, "staged", a.name())
	a.apply("overtaken", resources.NextBoot)
	a.apply("latest", resources.Now)
	assert.Equal(t, "latest", start(t, dir, "3").name())
}

func TestTryModeEndsUnlessItIsConfirmed(t *testing.T) {
	testconfig.Secrets(t)
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		a := start(t, dir, "1")
		advance := func(d time.Duration) {
			<-time.After(d)
			synctest.Wait()
		}
		a.apply("stored", resources.Now)
		a.apply("one", resources.TryMode)
		advance(50 * time.Second)
		a.apply("two", resources.TryMode)
		advance(50 * time.Second)
		assert.Equal(t, "two", a.name())
		assert.NotNil(t, resources.ConfigInTryMode.Get(a.env))
		assert.Equal(t, "stored", start(t, dir, "1").name())

		advance(20 * time.Second)
		assert.Equal(t, "stored", a.name())
		assert.Nil(t, resources.ConfigInTryMode.Get(a.env))

		a.apply("three", resources.TryMode)
		a.apply("three", resources.Now)
		advance(time.Hour)
		assert.Equal(t, "three", a.name())
	})
}

func TestFileIsImportedOnlyWhenItHasChanged(t *testing.T) {
	a, file := start(t, t.TempDir(), "1"), filepath.Join(t.TempDir(), "config.yaml")
	importAs := func(name string) string {
		require.NoError(t, os.WriteFile(file, named(t, name), 0o600))
		_, err := a.Import(t.Context(), file)
		require.NoError(t, err)
		return a.name()
	}
	assert.Equal(t, "file", importAs("file"))
	a.apply("api", resources.Now)
	assert.Equal(t, "api", importAs("file"))
	require.NoError(t, a.store.Write("kept-imported.json", nil))
	assert.Equal(t, "api", importAs("file"), "a damaged record does not bring the file back")
	assert.Equal(t, "edited", importAs("edited"))

	require.NoError(t, a.Drop(t.Context()))
	require.NoError(t, a.store.Clear())
	assert.Empty(t, importAs("edited"), "a reset is not undone by the same file")
}
