package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/testutil/testconfig"
)

// run executes a command line with nothing on standard input.
func run(args ...string) (stdout, stderr string, err error) { return runWithInput("", args...) }

func runWithInput(stdin string, args ...string) (stdout, stderr string, err error) {
	var out, errOut bytes.Buffer
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&out)
	root.SetErr(&errOut)
	err = root.Execute()
	return out.String(), errOut.String(), err
}

func tempFile(t *testing.T, name string, text []byte) string {
	file := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(file, text, 0o600))
	return file
}

func TestPreviewCommands(t *testing.T) {
	file := tempFile(t, "controlplane.yaml", testconfig.Text(t, machine.TypeControlPlane, "machine: {install: {disk: /dev/vdb}}"))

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

	worker := tempFile(t, "worker.yaml", testconfig.Text(t, machine.TypeWorker))
	stdout, _, err = run("diff", file, worker)
	assert.Regexp(t, `machine.type \(line \d+\): .*talosctl etcd leave`, err)
	assert.Contains(t, stdout, "Would remove: etcd, kube-apiserver")
}

func TestAStockConfigDrawsNoWarning(t *testing.T) {
	file := tempFile(t, "worker.yaml", testconfig.Text(t, machine.TypeWorker))
	_, stderr, err := run("validate", file)
	require.NoError(t, err)
	assert.Regexp(t, "^note: [^\n]*left to the host: machine.install, [^\n]*\n$", stderr)

	_, stderr, err = run("diff", file, "-p", "machine: {nodeLabels: {a: b}}")
	require.NoError(t, err)
	assert.Empty(t, stderr)
}

func TestValidateChecksEveryFile(t *testing.T) {
	good := tempFile(t, "good.yaml", testconfig.Text(t, machine.TypeWorker, "machine: {time: {servers: [a.example.com]}}"))
	bad, absent := tempFile(t, "bad.yaml", []byte("machine: {typ: worker}")), filepath.Join(t.TempDir(), "absent.yaml")

	_, stderr, err := run("validate", bad, absent, good)
	assert.EqualError(t, err, "2 of 3 files did not pass")
	assert.Contains(t, stderr, "thole: "+bad+": config refused: machine.typ (line 1)")
	assert.Contains(t, stderr, "thole: open "+absent)
	assert.Contains(t, stderr, "warning: "+good+": machine.time (line")

	_, _, err = run("validate", good, good)
	assert.NoError(t, err)
	_, _, err = runWithInput("machine: {nodeLabels: {'a b': c}}", "validate", good, good, "-p", "@-")
	assert.EqualError(t, err, "2 of 2 files did not pass", "a patch from a pipe applies to each")
	_, stderr, err = run("validate", good, good, "--node-ip", "nowhere")
	assert.ErrorContains(t, err, "--node-ip")
	assert.Empty(t, stderr)
}

func TestPreviewsReadAResourceFromAPipe(t *testing.T) {
	text := string(testconfig.Text(t, machine.TypeWorker))
	resource := func(id, text string) string {
		return "node: a\nmetadata:\n  type: MachineConfigs.config.talos.dev\n  id: " + id + "\nspec: |\n  " + strings.ReplaceAll(text, "\n", "\n  ") + "\n"
	}
	printed := resource("persistent", text) + "---\n" + resource("v1alpha1", text)

	_, _, err := runWithInput(printed, "validate", "-")
	require.NoError(t, err)
	want, _, err := runWithInput(text, "render", "-")
	require.NoError(t, err)
	got, _, err := runWithInput(printed, "render", "-")
	require.NoError(t, err)
	assert.Equal(t, want, got)
	got, _, err = runWithInput(printed, "diff", "-", "-p", "machine: {kubelet: {extraConfig: {maxPods: 50}}}")
	require.NoError(t, err)
	assert.Contains(t, got, "Would restart: kubelet")

	_, _, err = runWithInput(printed+"---\n"+resource("v1alpha1", "machine: {}"), "validate", "-")
	assert.ErrorContains(t, err, "-: the configs persistent (line 1) and v1alpha1")
	_, _, err = runWithInput(printed, "validate", "-", "-p", "@-")
	assert.ErrorContains(t, err, "standard input cannot be both")
}

func TestAnEmptyPatchKeepsLineNumbers(t *testing.T) {
	file := tempFile(t, "bad.yaml", []byte("machine:\n  typ: worker"))
	_, _, want := run("validate", file)
	require.ErrorContains(t, want, "(line 2)")
	_, _, err := run("validate", file, "-p", "", "-p", "@"+tempFile(t, "patch.yaml", []byte("# to do\n")))
	assert.EqualError(t, err, want.Error())
}
