package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/testconfig"
)

func TestPreviewCommands(t *testing.T) {
	file := filepath.Join(t.TempDir(), "controlplane.yaml")
	require.NoError(t, os.WriteFile(file, testconfig.Text(t, machine.TypeControlPlane), 0o600))
	run := func(args ...string) (stdout, stderr string, err error) {
		var out, errOut bytes.Buffer
		root := newRootCommand()
		root.SetArgs(args)
		root.SetOut(&out)
		root.SetErr(&errOut)
		err = root.Execute()
		return out.String(), errOut.String(), err
	}

	stdout, stderr, err := run("validate", file)
	require.NoError(t, err)
	assert.Empty(t, stdout)
	assert.Contains(t, stderr, "warning: machine.install (line")

	_, _, err = run("validate", file, "--config-patch", "cluster: {proxy: {mode: fast}}")
	assert.ErrorContains(t, err, "cluster.proxy.mode: must be")
	_, _, err = run("validate", file, "--config-patch", "cluster: {proxi: {}}")
	assert.ErrorContains(t, err, "did you mean proxy?")

	stdout, _, err = run("render", file, "--hostname", "Alpha", "--node-ip", "198.51.100.7")
	require.NoError(t, err)
	assert.Contains(t, stdout, "--hostname-override=alpha")
	assert.Contains(t, stdout, "--node-ip=198.51.100.7")

	stdout, stderr, err = run("diff", file, "-p", "cluster: {controlPlane: {endpoint: 'https://example.org:6443'}}")
	require.NoError(t, err)
	assert.Contains(t, stdout, "+    - --service-account-issuer=https://example.org:6443")
	assert.Contains(t, stdout, "Would restart: kube-apiserver\n")
	assert.Contains(t, stderr, "the service account issuer changes")
}
