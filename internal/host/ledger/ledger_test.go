//go:build linux

package ledger

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/store"
)

// host is a temporary folder that plays the host, with a file, a symlink to it and a setting.
type host struct {
	t     *testing.T
	dir   string
	store *store.Store
}

func newHost(t *testing.T) host {
	disk, err := store.Open(t.TempDir())
	require.NoError(t, err)
	h := host{t: t, dir: t.TempDir(), store: disk}
	require.NoError(t, errors.Join(
		os.WriteFile(h.dir+"/theirs", []byte("theirs\n"), 0o400), os.Symlink("theirs", h.dir+"/link"), os.WriteFile(h.dir+"/setting", []byte("1\t2\n"), 0o600),
	))
	return h
}

// ledger opens the ledger from disk on every call, as a restarted agent would.
func (h host) ledger() *Ledger {
	l, err := Open(h.store)
	require.NoError(h.t, err)
	return l
}

func (h host) file(name, text string) Change {
	return Change{Kind: File, Name: h.dir + name, Content: []byte(text), Mode: 0o600}
}

func (h host) setting(value string) Change {
	return Change{Kind: Setting, Name: h.dir + "/setting", Content: []byte(value)}
}

func (h host) snapshot() map[string]string {
	found := map[string]string{}
	require.NoError(h.t, filepath.Walk(h.dir, func(path string, info fs.FileInfo, err error) error {
		text, _ := os.ReadFile(path)
		found[strings.TrimPrefix(path, h.dir)] = fmt.Sprintf("%v %s", info.Mode(), text)
		return err
	}))
	return found
}

func TestAnyOrderOfChangesIsUndone(t *testing.T) {
	h := newHost(t)
	original, appended := h.snapshot(), h.file("/theirs", "more\n")
	appended.Append = true
	steps := []struct {
		changes []Change
		want    map[string]string
	}{
		{nil, original},
		{[]Change{h.file("/theirs", "ours"), h.setting("3")}, map[string]string{"/theirs": "-rw------- ours", "/setting": "-rw------- 3"}},
		{[]Change{h.file("/link", "through"), h.setting("4")}, map[string]string{"/theirs": "-rw------- through", "/link": "Lrwxrwxrwx through"}},
		{[]Change{appended}, map[string]string{"/theirs": "-r-------- theirs\nmore\n", "/setting": original["/setting"]}},
		{[]Change{h.file("/new/deep/a", "a")}, map[string]string{"/new/deep/a": "-rw------- a", "/theirs": original["/theirs"]}},
		{[]Change{h.file("/new/b", "b")}, map[string]string{"/new/b": "-rw------- b"}},
	}
	for i, first := range steps {
		for j, second := range steps {
			require.NoError(t, h.ledger().Converge("owner", first.changes...))
			require.NoError(t, h.ledger().Converge("owner", second.changes...))
			assert.Subset(t, h.snapshot(), second.want, "from %d to %d", i, j)
			require.NoError(t, h.ledger().UndoAll())
			require.Equal(t, original, h.snapshot(), "from %d to %d", i, j)
			assert.Empty(t, h.ledger().records)
		}
	}
}

func TestWhatIsNotOursStays(t *testing.T) {
	h := newHost(t)
	same := Change{Kind: File, Name: h.dir + "/theirs", Content: []byte("theirs\n"), Mode: 0o400}
	require.NoError(t, h.ledger().Converge("first", same, h.setting("1 2")))
	assert.Empty(t, h.ledger().records)

	require.NoError(t, h.ledger().Converge("first", h.file("/shared/first", "")))
	require.NoError(t, h.ledger().Converge("second", h.file("/second", "")))
	require.NoError(t, os.WriteFile(h.dir+"/shared/foreign", nil, 0o600))
	require.NoError(t, h.ledger().Converge("first"))
	assert.NoFileExists(t, h.dir+"/shared/first")
	assert.FileExists(t, h.dir+"/shared/foreign")
	assert.FileExists(t, h.dir+"/second")
}

func TestNothingChangesUnrecorded(t *testing.T) {
	h := newHost(t)
	original, l := h.snapshot(), h.ledger()
	require.NoError(t, os.RemoveAll(h.store.Path("")))
	assert.Error(t, l.Converge("owner", h.file("/theirs", "ours"), h.file("/new/file", ""), h.setting("3")))
	assert.Equal(t, original, h.snapshot())
}

func TestOneFailureBlocksNoOtherChange(t *testing.T) {
	h := newHost(t)
	missing := h.file("/missing", "more")
	missing.Append = true
	err := h.ledger().Converge("owner", Change{Kind: Setting, Name: h.dir + "/unknown"}, missing, h.file("/good", ""))
	assert.ErrorContains(t, err, "/unknown")
	assert.ErrorContains(t, err, "no file to append to")
	assert.FileExists(t, h.dir+"/good")
}

func TestAppendingKeepsTheAdministratorsLaterEdits(t *testing.T) {
	h := newHost(t)
	ours := h.file("/setting", "ours\n")
	ours.Append = true
	require.NoError(t, h.ledger().Converge("owner", ours))
	require.NoError(t, os.WriteFile(ours.Name, []byte("edited\nours\nlater\n"), 0o600))

	require.NoError(t, h.ledger().Converge("owner", ours))
	assert.Equal(t, "-rw------- edited\nours\nlater\n", h.snapshot()["/setting"])
	require.NoError(t, h.ledger().UndoAll())
	assert.Equal(t, "-rw------- edited\nlater\n", h.snapshot()["/setting"])
}

func TestAChangeStaysWhileAnyOwnerWantsIt(t *testing.T) {
	h := newHost(t)
	original := h.snapshot()
	for _, order := range [][2]string{{"first", "second"}, {"second", "first"}} {
		for _, owner := range []string{"first", "second"} {
			require.NoError(t, h.ledger().Converge(owner, h.setting("3"), h.file("/shared/"+owner, "")))
		}
		require.NoError(t, h.ledger().Converge(order[0]))
		assert.Equal(t, "-rw------- 3", h.snapshot()["/setting"])
		require.NoError(t, h.ledger().Converge(order[1]))
		assert.Equal(t, original, h.snapshot())
	}
}

func TestOtherProgramsChangesAreUndone(t *testing.T) {
	h := newHost(t)
	original := h.snapshot()
	external := []Change{h.setting(""), h.file("/theirs", ""), h.file("/new/file", ""), h.file("/never", ""), {Kind: Setting, Name: h.dir + "/unknown"}}
	require.NoError(t, h.ledger().RecordExternal(external...))
	assert.Equal(t, original, h.snapshot())

	// An owner's value is undone although RecordExternal has also recorded the setting.
	require.NoError(t, h.ledger().Converge("owner", h.setting("3")))
	require.NoError(t, h.ledger().Converge("owner"))
	assert.Equal(t, original, h.snapshot())

	require.NoError(t, errors.Join(os.WriteFile(h.dir+"/setting", []byte("9"), 0), os.Mkdir(h.dir+"/new", 0o700), os.WriteFile(h.dir+"/new/file", nil, 0o600)))
	require.NoError(t, h.ledger().RecordExternal(external...))
	require.NoError(t, h.ledger().UndoAll())
	assert.Equal(t, original, h.snapshot())
}

func TestAFolderGoesAfterAllThatIsInIt(t *testing.T) {
	h := newHost(t)
	original, inner := h.snapshot(), Change{Kind: Dir, Name: h.dir + "/run/inner"}
	// A reboot empties /run, and the owner then makes and records the folder anew.
	require.NoError(t, os.Mkdir(h.dir+"/run", 0o755))
	require.NoError(t, h.ledger().RecordExternal(inner))
	require.NoError(t, os.Remove(h.dir+"/run"))
	require.NoError(t, h.ledger().Converge("owner", h.file("/run/socket", "")))
	require.NoError(t, errors.Join(os.Mkdir(inner.Name, 0o755), h.ledger().UndoAll()))
	assert.Equal(t, original, h.snapshot())
}

func TestLedgersAreUndoneSeparately(t *testing.T) {
	h := newHost(t)
	installation, err := Installation.Open(h.store)
	require.NoError(t, err)
	require.NoError(t, installation.Converge("owner", h.file("/unit", "")))
	require.NoError(t, h.ledger().UndoAll())
	assert.FileExists(t, h.dir+"/unit")
}

func TestUndoRestoresContentModeAndOwner(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file away")
	}
	h := newHost(t)
	path := h.dir + "/theirs"
	require.NoError(t, errors.Join(os.Chown(path, 1234, 5678), os.Chmod(path, 0o750|fs.ModeSetgid)))
	original := h.snapshot()

	require.NoError(t, h.ledger().Converge("files", h.file("/link", "ours\n")))
	require.NoError(t, h.ledger().UndoAll())

	assert.Equal(t, original, h.snapshot())
	var stat syscall.Stat_t
	require.NoError(t, syscall.Stat(path, &stat))
	assert.Equal(t, [2]uint32{1234, 5678}, [2]uint32{stat.Uid, stat.Gid})
}

func TestARecordWithoutAnOwnerIsUndone(t *testing.T) {
	h := newHost(t)
	stored := fmt.Sprintf(`[{"owner": "files", "kind": "file", "name": %q, "before": {"content": "b2xk", "mode": 416}}]`, h.dir+"/theirs")
	require.NoError(t, h.store.Write("kept-ledger.json", []byte(stored)))
	require.NoError(t, h.ledger().UndoAll())
	assert.Equal(t, "-rw-r----- old", h.snapshot()["/theirs"])
}

func TestADamagedLedgerStillUndoesEverything(t *testing.T) {
	for _, damage := range []string{"", "null", "[{", "[{}]", `[{"kind": "setting", "name": "x"}]`} {
		h := newHost(t)
		original := h.snapshot()
		require.NoError(t, h.ledger().Converge("files", h.file("/new", "ours\n")))
		require.NoError(t, h.store.Write("kept-ledger.json", []byte(damage)))
		require.NoError(t, h.ledger().UndoAll())
		assert.Equal(t, original, h.snapshot(), "%q", damage)
	}
}

func TestAtLeastNeverLowersAValue(t *testing.T) {
	for _, test := range []struct{ name, before, set, later, undone string }{
		{"a low value", "128", "512", "512", "128"},
		{"a high value", "1024", "1024", "1024", "1024"},
		{"a value that is raised further", "128", "512", "9000", "9000"},
	} {
		h := newHost(t)
		path := h.dir + "/setting"
		for _, step := range [][2]string{{test.before, test.set}, {test.later, test.later}} {
			require.NoError(t, os.WriteFile(path, []byte(step[0]+"\n"), 0o600))
			require.NoError(t, h.ledger().Converge("a", AtLeast(path, 512)))
			assert.Equal(t, step[1], strings.Fields(h.snapshot()["/setting"])[1], test.name)
		}
		require.NoError(t, h.ledger().UndoAll())
		assert.Equal(t, "-rw------- "+test.undone+"\n", h.snapshot()["/setting"], test.name)
	}
}

func TestACopyTakesOnlyAFreePathAndLeavesWhatReplacesIt(t *testing.T) {
	h, source := newHost(t), t.TempDir()+"/program"
	original := h.snapshot()
	converge := func(content string) {
		require.NoError(t, os.WriteFile(source, []byte(content), 0o755))
		var changes []Change
		for _, name := range []string{"/theirs", "/link", "/bin/kept", "/replaced"} {
			change, err := CopyIfFree(source, h.dir+name)
			require.NoError(t, err)
			changes = append(changes, change)
		}
		require.NoError(t, h.ledger().Converge("a", changes...))
		assert.Equal(t, "-rwxr-xr-x "+content, h.snapshot()["/bin/kept"])
	}

	converge("first")
	require.NoError(t, os.WriteFile(h.dir+"/replaced", []byte("a package's"), 0o755))
	converge("first")
	converge("an upgrade")
	require.NoError(t, h.ledger().UndoAll())
	original["/replaced"] = "-rwxr-xr-x a package's"
	assert.Equal(t, original, h.snapshot())
}
