//go:build e2e && long

package workloads_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/testutil/testchart"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

// sleeper is a pod that needs no pod network, as a CNI's own do not.
const sleeper = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: {{ .Release.Name }}}
spec:
  selector: {matchLabels: {app: sleeper}}
  template:
    metadata: {labels: {app: sleeper}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      terminationGracePeriodSeconds: 0
      containers: [{name: c, image: {{ .Values.image | quote }}, command: [sh, -c, "echo {{ .Values.word }}; exec sleep 1d"]}]
`

func TestAChartFromTheBundleBeforeAnyPodNetwork(t *testing.T) {
	dir := t.TempDir()
	chart, bundle := filepath.Join(dir, "sleeper.tgz"), filepath.Join(dir, "bundle.tar")
	require.NoError(t, os.WriteFile(chart, testchart.Archive(t, "sleeper", "1.0.0", sleeper), 0o644))
	binaries := t.TempDir()
	for _, pattern := range []string{".cache/kubernetes-" + release.KubernetesVersion + "/bin/*", ".cache/programs/*"} {
		programs, _ := filepath.Glob(harness.Root(pattern))
		for _, program := range programs {
			require.NoError(t, os.Symlink(program, filepath.Join(binaries, filepath.Base(program))))
		}
	}
	harness.Program("thole", "bundle", "build", "-o", bundle, "--from-binaries", binaries, "--chart", chart).Run(t)

	patch := func(image, word string) string {
		return testchart.Patch("net", "chart: sleeper, version: 1.0.0, namespace: kube-system, timeout: 20s, values: {image: '"+image+"', word: "+word+"}")
	}
	c := harness.Create(t, localcluster.Options{
		Name: "charts", Bundle: bundle, Patches: []string{"cluster: {network: {cni: {name: none}}}"}, ControlPlanePatches: []string{patch(release.ToolboxImage, "first")},
	})
	ip := c.IPs[0]
	expect := func(state, word string) {
		t.Helper()
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Equal(t, state, c.Spec(t, ip, "helmcharts", "net", ".state"))
			assert.Equal(t, word, c.Kubectl("-n", "kube-system", "logs", "-l", "app=sleeper").Run(t))
		})
	}
	const remove = "cluster: {inlineManifests: [{name: net, $patch: delete}]}"
	edit := func(image, word string) {
		c.Talosctl(ip, "patch", "mc", "--patch", remove, "--patch", patch(image, word)).Run(t)
	}

	expect("Deployed", "first")
	edit(release.ToolboxImage, "second")
	expect("Deployed", "second")
	edit("thole.dev/absent:1", "third")
	expect("RolledBack", "second")
	assert.Contains(t, c.Spec(t, ip, "helmerrors", "net", ".error"), "DaemonSet")
	assert.Contains(t, c.Spec(t, ip, "diagnostics", "helm-charts", ".message"), "the upgrade failed")

	c.Patch(t, ip, remove)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Empty(t, c.Kubectl("get", "helmcharts", "-o", "name").Run(t))
		assert.NotRegexp(t, `/net\b|sh.helm`, c.Kubectl("-n", "kube-system", "get", "daemonsets,secrets", "-o", "name").Run(t))
		assert.Empty(t, c.Talosctl(ip, "get", "diagnostics", "-o", "jsonpath={.spec}").Run(t))
	})
}
