package render_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

const documentOfTalos13 = "{apiVersion: v1alpha1, kind: EnvironmentConfig, variables: {A: b}}"

// versionsPatch gives the control plane's three pods one version, and kube-proxy and the kubelet another.
func versionsPatch(controlPlane, node string) string {
	image := func(program, version string) string {
		return fmt.Sprintf("{image: %q}", release.KubernetesImage(program, version))
	}
	return fmt.Sprintf("{machine: {kubelet: %s}, cluster: {proxy: %s, apiServer: %s, controllerManager: %s, scheduler: %s}}", image("kubelet", node), image("kube-proxy", node),
		image("kube-apiserver", controlPlane), image("kube-controller-manager", controlPlane), image("kube-scheduler", controlPlane))
}

func loadPatched(t *testing.T, patches ...string) (*config.Config, string) {
	cfg, _, findings := render.Load(testconfig.Text(t, machine.TypeControlPlane, patches...), testconfig.Host())
	require.NoError(t, findings.Err())
	return cfg, strings.Join(findings.Warnings(), "\n")
}

func TestReportedTalosAllowsTheNextUpgrade(t *testing.T) {
	for _, c := range []struct {
		controlPlane, node string
		want               int
	}{
		{"1.30.0", "1.30.0", 12}, {"1.34.3", "1.34.3", 12}, {"1.35.0", "1.35.0", 13}, {"1.36.0", "1.36.0", 14}, {"1.37.0", "1.37.0", 14}, {"1.38.0", "1.38.0", 14},
		// The client that began an upgrade can finish it.
		{"1.35.0", "1.34.3", 12}, {"1.36.0", "1.35.0", 13},
		// A lagging kubelet does not put the control plane's own version out of range.
		{"1.37.0", "1.34.3", 14},
	} {
		cfg, _ := loadPatched(t, versionsPatch(c.controlPlane, c.node))
		assert.Equal(t, c.want, render.Talos(cfg).Minor, "%+v", c)
	}
	cfg, _ := loadPatched(t, documentOfTalos13)
	assert.Equal(t, 13, render.Talos(cfg).Minor)
}

func TestPinnedTalosThatDoesNotFitIsNamed(t *testing.T) {
	warnings := func(patch string) string {
		cfg, _ := loadPatched(t, patch)
		var findings config.Findings
		render.CheckPinnedTalos(cfg, release.TalosVersions[0], &findings)
		return strings.Join(findings.Warnings(), "\n")
	}
	assert.Empty(t, warnings(versionsPatch("1.35.2", "1.35.2")))
	assert.Regexp(t, "talos-version is 1.12.*1.30 to 1.35; remove the setting", warnings(versionsPatch("1.36.0", "1.35.2")))
	assert.Contains(t, warnings(documentOfTalos13), "only talosctl 1.13 or later")
}

func TestUntestedVersionsAreNamedOnce(t *testing.T) {
	_, warnings := loadPatched(t)
	assert.NotContains(t, warnings, "has not been run")

	_, warnings = loadPatched(t, versionsPatch("1.34.1", "1.34.1"), "cluster: {etcd: {image: 'mirror.example/etcd:v3.5.21'}}")
	assert.Equal(t, 2, strings.Count(warnings, "has not been run"), warnings)
	assert.Regexp(t, `cluster.apiServer.image \(line \d+\): Thole has not been run with Kubernetes 1.34.1, only with .*1.34.3`, warnings)
	assert.Contains(t, warnings, "etcd 3.5.21, only with 3.6.17")
}

func TestEtcd37AlsoServesMetricsOnTheHTTPPortOfTalos(t *testing.T) {
	const etcd37 = "cluster: {etcd: {image: 'registry.k8s.io/etcd:3.7.1'}}"
	assert.Contains(t, plan(t, etcd37).Services[render.EtcdService].Args, "--listen-metrics-urls=https://0.0.0.0:2383")
	assert.Empty(t, render.FlagValue(plan(t, "machine: {}").Services[render.EtcdService].Args, "listen-metrics-urls"))

	_, _, findings := render.Load(testconfig.Text(t, machine.TypeControlPlane, etcd37, "machine: {features: {kubePrism: {port: 2383}}}"), testconfig.Host())
	assert.ErrorContains(t, findings.Err(), "listens on port 2383")
}
