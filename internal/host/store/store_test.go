package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/resources"
)

func open(t *testing.T) *Store {
	s, err := Open(filepath.Join(t.TempDir(), "state"))
	require.NoError(t, err)
	return s
}

func TestEntriesArePrivateAndPersist(t *testing.T) {
	const entry Entry[[]string] = "names"
	s := open(t)
	require.NoError(t, entry.Save(s, []string{"a"}))
	for path, want := range map[string]fs.FileMode{s.dir: 0o700, s.Path("names.json"): 0o600} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, want, info.Mode().Perm())
	}

	s, err := Open(s.dir)
	require.NoError(t, err)
	value, err := entry.Load(s)
	require.NoError(t, err)
	assert.Equal(t, &[]string{"a"}, value)

	require.NoError(t, errors.Join(entry.Remove(s), entry.Remove(s)))
	value, err = entry.Load(s)
	assert.NoError(t, err)
	assert.Nil(t, value)
}

func TestOnce(t *testing.T) {
	const entry Entry[int] = "choice"
	s, failure := open(t), errors.New("no choice")
	_, err := entry.Once(s, func() (int, error) { return 1, failure })
	assert.ErrorIs(t, err, failure)
	for _, offer := range []int{2, 3} {
		value, err := entry.Once(s, func() (int, error) { return offer, nil })
		assert.NoError(t, err)
		assert.Equal(t, 2, value)
	}
}

func TestANewerFormatIsLeftAlone(t *testing.T) {
	s := open(t)
	require.NoError(t, s.Write(formatEntry, []byte("999\n")))
	_, err := Open(s.dir)
	assert.ErrorContains(t, err, "install a newer one")
	after, err := s.Read(formatEntry)
	require.NoError(t, err)
	assert.Equal(t, "999\n", string(after))
}

func TestVersionsOfComponentConfigsOutlastTheAgent(t *testing.T) {
	s := open(t)
	restart := func() (state.State, resources.View) {
		st, err := resources.NewState(t.Context(), s.Resources())
		require.NoError(t, err)
		return st, resources.View{Source: st}
	}

	st, _ := restart()
	config := resources.APIServerConfig.New(k8s.APIServerConfigSpec{Image: "image"})
	require.NoError(t, st.Create(t.Context(), config))
	require.NoError(t, st.Update(t.Context(), config))
	require.NoError(t, st.Create(t.Context(), resources.Manifests.ID("passing").New(k8s.ManifestSpec{})))

	st, view := restart()
	assert.Equal(t, "2", resources.APIServerConfig.Version(view))
	assert.Equal(t, "image", resources.APIServerConfig.Get(view).Image)
	assert.Empty(t, resources.Manifests.List(view))

	require.NoError(t, st.Destroy(t.Context(), config.Metadata()))
	_, view = restart()
	assert.Nil(t, resources.APIServerConfig.Get(view))
}

func TestTheFirstWriteAfterARestoreHasTheStampedVersion(t *testing.T) {
	for stamped, want := range map[uint64]string{1: "1", 7: "7"} {
		s := open(t)
		require.NoError(t, s.RestoreVersion(t.Context(), k8s.NewSchedulerConfig(), "", stamped))
		st, err := resources.NewState(t.Context(), s.Resources())
		require.NoError(t, err)
		require.NoError(t, resources.Replace(t.Context(), st, resources.SchedulerConfig.New(k8s.SchedulerConfigSpec{Image: "image"})))
		assert.Equal(t, want, resources.SchedulerConfig.Version(resources.View{Source: st}))
	}
}
