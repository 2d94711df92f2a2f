//go:build linux

package probe

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/paths"
)

// programsIn makes programs that print an answer.
func programsIn(t *testing.T, dir, answer string, names ...string) {
	require.NoError(t, os.MkdirAll(dir, 0o755))
	for _, name := range names {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\necho '"+answer+"'\n"), 0o755))
	}
}

func TestFindRuntime(t *testing.T) {
	prefix, host := t.TempDir(), t.TempDir()
	find := func() (Runtime, error) { return FindRuntime(t.Context(), prefix+"/bin/thole", host) }

	_, err := find()
	for _, name := range []string{"containerd", "containerd-shim-runc-v2", "runc"} {
		assert.ErrorContains(t, err, "find "+name+": it is neither in "+prefix+"/libexec/thole nor in "+host)
	}

	programsIn(t, host, "containerd github.com/containerd/containerd 1.6.20~ds1 1.6.20~ds1-1", "containerd", "containerd-shim-runc-v2", "runc")
	_, err = find()
	assert.ErrorContains(t, err, host+"/containerd: it is version 1.6.20~ds1; install containerd 2")

	programsIn(t, host, "containerd github.com/containerd/containerd/v2 v2.0.5 abc", "containerd")
	found, err := find()
	require.NoError(t, err)
	assert.Equal(t, []string{paths.CNIPlugins}, found.pluginDirs)
	assert.Equal(t, "2.0.5", found.HostVersion)

	programsIn(t, prefix+"/libexec/thole", "", append([]string{"containerd"}, CNIPluginNames...)...)
	found, err = find()
	require.NoError(t, err)
	assert.Equal(t, []string{prefix + "/libexec/thole/containerd", host + "/runc"}, []string{found.Containerd, found.Runc})
	dir, err := found.CNIPlugins()
	require.NoError(t, err)
	assert.Equal(t, prefix+"/libexec/thole", dir)
}

func TestCNIPluginsComeFromOneFolder(t *testing.T) {
	first, second := t.TempDir(), t.TempDir()
	r := Runtime{pluginDirs: []string{first, second}}
	_, err := r.CNIPlugins()
	assert.ErrorContains(t, err, "bridge, host-local, portmap: not in "+first+", "+second+";")

	programsIn(t, first, "", "bridge")
	programsIn(t, second, "", "bridge", "portmap")
	_, err = r.CNIPlugins()
	assert.ErrorContains(t, err, "plugins host-local: not in "+second+";")

	programsIn(t, second, "", "host-local")
	dir, err := r.CNIPlugins()
	require.NoError(t, err)
	assert.Equal(t, second, dir)
}

func TestProgramVersion(t *testing.T) {
	for answer, want := range map[string]string{
		"containerd-shim-runc-v2:\n  Version:  v2.3.7\n  Go version: go1.26.8":             "2.3.7",
		"runc version 1.1.5+ds1\nspec: 1.0.2-dev":                                          "1.1.5+ds1",
		"crun version 1.8.1\ncommit: f8a096\nspec: 1.0.0":                                  "1.8.1",
		"nftables v1.1.3 (Commodore Bullmoose #4)":                                         "1.1.3",
		"runc version unknown\nspec: 1.0.2-dev":                                            "unknown",
		"CNI bridge plugin version unknown\nCNI protocol versions supported: 0.1.0, 1.0.0": "unknown",
	} {
		dir := t.TempDir()
		programsIn(t, dir, answer, "program")
		version, err := ProgramVersion(t.Context(), dir+"/program")
		require.NoError(t, err)
		assert.Equal(t, want, version, answer)
	}
}

func TestCrunServesWhereThereIsNoRunc(t *testing.T) {
	prefix, first, second := t.TempDir(), t.TempDir(), t.TempDir()
	programsIn(t, prefix+"/libexec/thole", "", "containerd", "containerd-shim-runc-v2")
	programsIn(t, first, "crun version 1.8.1", "crun")
	_, err := FindRuntime(t.Context(), prefix+"/bin/thole", first)
	require.ErrorContains(t, err, "it is version 1.8.1; install the package runc, or crun 1.14.3 or later")

	for _, program := range []string{first + "/crun", second + "/runc"} {
		programsIn(t, filepath.Dir(program), "crun version 1.21", filepath.Base(program))
		found, err := FindRuntime(t.Context(), prefix+"/bin/thole", first+":"+second)
		require.NoError(t, err)
		assert.Equal(t, program, found.Runc)
	}
}

func TestOtherRuntime(t *testing.T) {
	dir := t.TempDir()
	programsIn(t, dir, "", "docker", "runc")
	assert.Empty(t, OtherRuntime(dir), "a client owns no socket")
	programsIn(t, dir, "", "dockerd")
	assert.Equal(t, dir+"/dockerd", OtherRuntime(dir))
}
