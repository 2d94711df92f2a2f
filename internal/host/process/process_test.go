//go:build linux

package process

import (
	"bufio"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// start runs a script in a shell that has a name of its own, and waits for its first line.
func start(t *testing.T, script string) (Spec, *Process) {
	name := "t" + rand.Text()[:10]
	program := filepath.Join(t.TempDir(), name)
	shell, err := exec.LookPath("bash")
	require.NoError(t, err)
	require.NoError(t, os.Symlink(shell, program))
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()

	spec := Spec{Name: name, Program: program, Args: []string{"-c", script}, Env: []string{"GIVEN=yes"}}
	p, err := Start(spec, w)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Stop(0)) })
	require.NoError(t, w.Close())
	line, err := bufio.NewReader(r).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "yes\n", line)
	return spec, p
}

// idle is a script that blocks the shell without starting a child: it reads a pipe
// that only the shell has open.
const idle = "exec 3<> <(:); echo $GIVEN$INHERITED; read -r <&3"

func exitOf(t *testing.T, p *Process) string {
	<-p.Done()
	exit, ended := p.Exit()
	require.True(t, ended)
	return exit
}

func TestAProcessIsFoundAgainAndStopped(t *testing.T) {
	t.Setenv("INHERITED", ", and the agent's environment")
	spec, started := start(t, idle)

	otherUsers, err := Find(spec.Name, os.Getuid()+1)
	require.NoError(t, err)
	assert.Nil(t, otherUsers)

	found, err := Find(spec.Name, os.Getuid())
	require.NoError(t, err)
	require.NotNil(t, found)
	assert.Equal(t, started.PID, found.PID)
	assert.Equal(t, spec.Fingerprint(), found.Fingerprint)
	_, ended := found.Exit()
	assert.False(t, ended)

	require.NoError(t, found.Stop(time.Minute))
	assert.Equal(t, "signal: terminated", exitOf(t, started))
	found, err = Find(spec.Name, os.Getuid())
	require.NoError(t, err)
	assert.Nil(t, found)
}

func TestAProcessThatWillNotEndIsKilled(t *testing.T) {
	_, p := start(t, "trap '' TERM; "+idle)
	require.NoError(t, p.Stop(time.Millisecond))
	assert.Equal(t, "signal: killed", exitOf(t, p))
}

func TestExitAndStartFailures(t *testing.T) {
	_, p := start(t, "echo yes; exit 3")
	assert.Equal(t, "exit status 3", exitOf(t, p))
	_, err := Start(Spec{Name: "ghost", Program: t.TempDir() + "/missing"}, os.Stderr)
	assert.ErrorContains(t, err, "start ghost")
}

func TestFingerprintsDiffer(t *testing.T) {
	specs := []Spec{{}, {Program: "a"}, {Args: []string{"a b"}}, {Args: []string{"a", "b"}}, {Env: []string{"a b"}}, {User: 1}, {Salt: "a"}}
	seen := map[string]bool{}
	for _, spec := range specs {
		seen[spec.Fingerprint()] = true
	}
	assert.Len(t, seen, len(specs))
}
