package command

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFind(t *testing.T) {
	const name = "thole-test-program"
	plain, runnable := t.TempDir(), t.TempDir()
	require.NoError(t, os.WriteFile(plain+"/"+name, nil, 0o600))
	require.NoError(t, os.WriteFile(runnable+"/"+name, nil, 0o700))

	t.Setenv("PATH", plain+":"+runnable)
	path, err := Find(name)
	assert.NoError(t, err)
	assert.Equal(t, runnable+"/"+name, path)
	t.Setenv("PATH", plain)
	_, err = Find(name)
	assert.ErrorContains(t, err, "install it")

	t.Chdir(runnable)
	t.Setenv("PATH", ".")
	_, err = Find(name)
	assert.Error(t, err, "root must not run what lies in its working folder")
}

func TestRun(t *testing.T) {
	t.Setenv("SECRET", "hunter2")
	output, err := RunWithInput("input", "sh", "-c", `echo "$(cat) $LC_ALL $SECRET"`)
	require.NoError(t, err)
	assert.Equal(t, "input C", output)

	output, err = Run("sh", "-c", "echo state; echo cause >&2; exit 3")
	assert.Equal(t, "state", output)
	assert.EqualError(t, err, "run sh -c echo state; echo cause >&2; exit 3: exit status 3: cause")
}

func TestRunContextKillsARunningProgram(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	pipe := t.TempDir() + "/started"
	_, err := Run("mkfifo", pipe)
	require.NoError(t, err)
	go func() {
		_, _ = os.ReadFile(pipe)
		cancel()
	}()
	_, err = RunContext(ctx, "sh", "-c", `: >"$0"; exec sleep 3600`, pipe)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestQueryPrefersTheStandardOutput(t *testing.T) {
	for script, want := range map[string]string{"echo warning >&2; echo $1": "-v", "echo plugin >&2": "plugin"} {
		path := t.TempDir() + "/program"
		require.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\n"+script), 0o700))
		answer, err := Query(t.Context(), path, "-v")
		require.NoError(t, err)
		assert.Equal(t, want, answer)
	}
}
