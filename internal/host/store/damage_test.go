package store

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/resources"
)

type server struct {
	Port int `json:"port"`
}

func (s server) Validate() error {
	if s.Port < 0 {
		return errors.New("the port is negative")
	}
	return nil
}

var damages = []string{"", "\n", `{"port": 1`, "\x00\xff\x00", "null", "[]", "{}", `"text"`, `{"other": 1}`, `{"port": "one"}`, `{"port": -1}`}

func damaged(t *testing.T, s *Store) []string {
	names, err := s.Damaged()
	require.NoError(t, err)
	return names
}

func TestADamagedEntryIsSetAsideAndChosenAgain(t *testing.T) {
	const entry Entry[server] = "server"
	for _, damage := range damages {
		s, notified := open(t), 0
		s.OnDamage(func() { notified++ })
		require.NoError(t, s.Write(entry.File(), []byte(damage)))

		value, err := entry.Once(s, func() (server, error) { return server{Port: 4}, nil })
		require.NoError(t, err, "%q", damage)
		assert.Equal(t, 4, value.Port, "%q", damage)
		assert.Equal(t, []string{"server.json"}, damaged(t, s), "%q", damage)
		assert.Equal(t, 1, notified)
		kept, err := s.Read("server.json" + DamagedSuffix)
		require.NoError(t, err)
		assert.Equal(t, damage, string(kept))
	}
}

func TestAFolderInPlaceOfAnEntryIsDamage(t *testing.T) {
	s := open(t)
	require.NoError(t, os.Mkdir(s.Path("server.json"), 0o700))
	value, err := Entry[server]("server").Load(s)
	require.NoError(t, err)
	assert.Nil(t, value)
	assert.Equal(t, []string{"server.json"}, damaged(t, s))
}

func TestAnErrorOfReadingChangesNothing(t *testing.T) {
	s := open(t)
	require.NoError(t, os.Symlink("server.json", s.Path("server.json")))
	_, err := Entry[server]("server").Load(s)
	assert.Error(t, err)
	assert.Empty(t, damaged(t, s))
}

func TestAStoredZeroIsNotDamage(t *testing.T) {
	s := open(t)
	require.NoError(t, errors.Join(Entry[server]("a").Save(s, server{}), Entry[[]int]("b").Save(s, nil)))
	a, errA := Entry[server]("a").Load(s)
	b, errB := Entry[[]int]("b").Load(s)
	require.NoError(t, errors.Join(errA, errB))
	assert.NotNil(t, a)
	assert.NotNil(t, b)
}

func TestEitherFileOfAMirroredEntryRestoresTheOther(t *testing.T) {
	const entry Mirrored[server] = "server"
	s := open(t)
	// Start with a single file, as an earlier release stored it.
	require.NoError(t, Entry[server](entry).Save(s, server{Port: 7}))
	check := func() {
		value, err := entry.Load(s)
		require.NoError(t, err)
		require.Equal(t, &server{Port: 7}, value)
	}
	check()
	for _, damage := range damages {
		for _, file := range []string{"server.json", "server.mirror.json"} {
			require.NoError(t, s.Write(file, []byte(damage)))
			check()
			require.NoError(t, s.Remove(file))
			check()
		}
	}

	require.NoError(t, entry.Remove(s))
	value, err := entry.Load(s)
	require.NoError(t, err)
	assert.Nil(t, value)
}

func TestTheStoreOpensWithItsOwnFilesDamaged(t *testing.T) {
	for _, damage := range damages {
		for _, file := range []string{formatEntry, "config-kube-apiserver.pb"} {
			s := open(t)
			require.NoError(t, s.Write(file, []byte(damage)))
			s, err := Open(s.dir)
			require.NoError(t, err)
			_, err = resources.NewState(t.Context(), s.Resources())
			require.NoError(t, err)
			assert.Equal(t, []string{file}, damaged(t, s), "%q", damage)
		}
	}
}

func TestAWriteSetsAsideAFolderInItsWay(t *testing.T) {
	s, err := Open(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(s.Path("entry/inside"), 0o700))
	require.NoError(t, s.Write("entry", []byte("new")))
	assert.FileExists(t, s.Path("entry"))
	assert.DirExists(t, s.Path("entry"+DamagedSuffix+"/inside"))
}
