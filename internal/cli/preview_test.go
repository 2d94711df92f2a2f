package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/testutil/testconfig"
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

	_, _, err = run("validate", file, "-p", "cluster: {network: {serviceSubnets: [198.51.0.0/16]}}")
	assert.ErrorContains(t, err, "cluster.network.serviceSubnets[0]: 198.51.0.0/16 takes 198.51.100.10, which is the cluster's endpoint")
	_, _, err = run("validate", file, "--node-ip", "10.244.7.7")
	assert.ErrorContains(t, err, "10.244.0.0/16 takes 10.244.7.7, which is this node's own address")
	_, _, err = run("validate", file, "-p", "machine: {network: {hostname: beta}}")
	assert.ErrorContains(t, err, "machine.network.hostname and HostnameConfig: ")

	worker := filepath.Join(t.TempDir(), "worker.yaml")
	require.NoError(t, os.WriteFile(worker, testconfig.Text(t, machine.TypeWorker), 0o600))
	stdout, _, err = run("diff", file, worker)
	assert.Regexp(t, `machine.type \(line \d+\): .*talosctl etcd leave`, err)
	assert.Contains(t, stdout, "Would remove: etcd, kube-apiserver")
}
