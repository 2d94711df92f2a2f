package render_test

import (
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/testutil/testchart"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func TestAWrongHelmChartIsRefusedWithItsConfig(t *testing.T) {
	const rest = "version: 1.2.3, namespace: a, "
	for spec, want := range map[string]string{
		rest + "chart: app, repository: 'https://u:hunter2@example.org/charts', values: {a: [1]}, timeout: 1m, wait: false": "",
		"version: v1.2.3+b, namespace: a, chart: 'oci://example.org:5000/charts/app'":                                       "",

		rest + "chart: app, repo: x":                                   `unknown field "spec.repo"`,
		rest + "chart: repo/app":                                       "bare name",
		rest + "chart: app, repository: 'ftp://u:hunter2@example.org'": "http:// or https://",
		rest + "chart: app, repository: 'oci://example.org'":           "leave spec.repository out",
		rest + "chart: 'oci://u:hunter2@example.org/app'":              "no login",
		rest + "chart: 'oci://example.org/app:1.2.3'":                  "no login, tag",
		rest + "chart: app, values: 'password: hunter2'":               "spec.values",
		rest + "chart: app, releaseName: App":                          "spec.releaseName",
		rest + "chart: app, timeout: -1s":                              "spec.timeout",
		"chart: app, namespace: a, version: '^1.2.0'":                  "one exact version",
		"chart: app, namespace: a, version: 1.2":                       "spec.version",
		"chart: app, version: 1.2.3":                                   "spec.namespace",
	} {
		_, _, findings := render.Load(testconfig.Text(t, machine.TypeControlPlane, testchart.Patch("app", spec)), testconfig.Host())
		if want == "" {
			assert.NoError(t, findings.Err(), spec)
			continue
		}
		require.ErrorContains(t, findings.Err(), want, spec)
		assert.ErrorContains(t, findings.Err(), "cluster.inlineManifests[0]")
		assert.NotContains(t, findings.Err().Error(), "hunter2")
	}
}
