//go:build linux

package sandbox

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRestartDelay(t *testing.T) {
	assert.Zero(t, restartDelay(1))
	assert.Equal(t, 100*time.Millisecond, restartDelay(2))
	assert.Equal(t, 3*time.Second, restartDelay(1000))
}

func TestConsoleKeepsTheLatestWholeLines(t *testing.T) {
	file, err := openConsole(t.TempDir())
	require.NoError(t, err)
	defer file.Close()
	for i := range 500 {
		fmt.Fprintf(console{file: file, limit: 200}, "line %d\n", i)
	}
	data, err := os.ReadFile(file.Name())
	require.NoError(t, err)
	assert.LessOrEqual(t, len(data), 200)
	assert.True(t, strings.HasPrefix(string(data), "line 4"), "%q", data)
	assert.True(t, strings.HasSuffix(string(data), "line 498\nline 499\n"), "%q", data)
}

func TestPathsToBind(t *testing.T) {
	assert.Equal(t,
		[]string{"/opt/thole", "/tmp/thole", "/usr/local", "/usr/local/bin/thole"},
		pathsToBind(
			[]string{"/usr/local/bin/thole", "/home/u/thole", "/tmp/thole", "/various/thole", "/opt/thole"}, false,
			[]*mountinfo.Info{{Mountpoint: "/usr"}, {Mountpoint: "/usr/local"}, {Mountpoint: "/etc/hosts"}}))
}

func TestProcessIsKnownByMoreThanItsNumber(t *testing.T) {
	// The name is there to trip the parser of /proc/PID/stat.
	cat, err := exec.LookPath("cat")
	require.NoError(t, err)
	link := filepath.Join(t.TempDir(), "a) b (c")
	require.NoError(t, os.Symlink(cat, link))
	cmd := &exec.Cmd{Path: link, Args: []string{"cat"}}
	_, err = cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })

	p, err := Identify(cmd.Process.Pid)
	require.NoError(t, err)
	for _, other := range []Process{{}, {p.PID, "1", p.Boot}, {p.PID, p.Start, "an earlier boot"}} {
		assert.False(t, other.Running())
		require.NoError(t, other.Stop(t.Context(), true, func() {}))
	}
	require.True(t, p.Running())

	require.NoError(t, p.Stop(t.Context(), true, func() {}))
	assert.False(t, p.Running(), "a zombie is not running")
}
