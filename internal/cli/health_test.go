package cli

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/cluster/clientconfig"
	"github.com/tholepin/thole/internal/cluster/health"
)

func TestHealthRefusesBadFlagsAndCreatesNoTalosconfig(t *testing.T) {
	absent := filepath.Join(t.TempDir(), "talosconfig")
	for flag, want := range map[string]string{
		"--until=soon": "use etcd, api, nodes or all", "-o=xml": "use text or json", "--control-plane-nodes=one": `"one" is not an IP address`,
		"--worker-nodes=192.0.2.1": "--control-plane-nodes too", "--timeout=-1s": "negative", "--timeout=0": "read the talosconfig",
	} {
		cmd := newRootCommand()
		cmd.SetArgs([]string{"health", "--talosconfig", absent, flag})
		assert.ErrorContains(t, cmd.Execute(), want)
	}
	assert.NoFileExists(t, absent)
}

func TestHealthViewRedrawsWhatFitsOnATerminal(t *testing.T) {
	report := health.Report{Status: health.Unhealthy, Problems: []health.Problem{{Node: "n", Cause: "a cause that is too long", Next: "act"}}}
	var out strings.Builder
	view := newHealthView(&out)
	view.show(report)
	view.show(report)
	assert.Regexp(t, `^waiting \(\w+\): n: a cause that is too long\n$`, out.String())

	out.Reset()
	view.size = func() (int, int, error) { return 22, 3, nil }
	view.show(report)
	view.clear()
	assert.Regexp(t, `^waiting \(\w+\)\nunhealthy: n: a cause\n\x1b\[2A\r\x1b\[J$`, out.String())
}

func TestCredentialsAreMergedPrivatelyThroughALink(t *testing.T) {
	dir := t.TempDir()
	file, link := filepath.Join(dir, "file"), filepath.Join(dir, "link")
	require.NoError(t, os.WriteFile(file, []byte("{context: mine, contexts: {mine: {}}}"), 0o644))
	require.NoError(t, os.Symlink(file, link))
	added := []byte("{context: new, contexts: {new: {}}}")
	require.NoError(t, mergeInto(io.Discard, link, added, clientconfig.MergeTalosconfig))

	text, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Regexp(t, `(?s)^context: mine.*mine:.*new:`, string(text))
	info, err := os.Stat(file)
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o600), info.Mode())
	assert.ErrorContains(t, mergeInto(io.Discard, dir, added, clientconfig.MergeTalosconfig), "not a regular file")
}
