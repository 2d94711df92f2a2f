package render_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func TestExtraManifestReadsYAMLAsPeopleWriteIt(t *testing.T) {
	const object = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"
	for name, test := range map[string]struct {
		text    string
		objects int
	}{
		"empty documents":      {"---\n# Source: chart\n---\n" + object + "\n---\n", 1},
		"nested lists":         {"{apiVersion: v1, kind: List, items: [" + object + ", {kind: ConfigMapList, items: [" + object + "]}]}", 2},
		"Windows":              {"\ufeff" + object + "\r\n---\r\n" + object + "\r\n", 2},
		"larger than a config": {"\ufeff" + object + "\r\n# " + strings.Repeat("x", config.MaxSize), 1},
	} {
		read, err := render.ExtraManifest(k8s.ExtraManifest{}, []byte(test.text))
		require.NoError(t, err, name)
		assert.Len(t, read.Objects, test.objects, name)
	}
}

func TestManifestsThatCannotWorkAreRefused(t *testing.T) {
	inline := func(text string) string {
		return `cluster: {inlineManifests: [{name: mine, contents: "` + text + `"}]}`
	}
	for patch, want := range map[string]string{
		inline("# nothing"):         `"mine": it has no object`,
		inline("just hunter2"):      "not a Kubernetes object",
		inline("{kind: ConfigMap}"): "needs apiVersion",
		inline("{apiVersion: v1, kind: Namespace, metadata: {name: a, labels: key=hunter2}}"):                   "labels",
		`cluster: {extraManifests: ["git::https://user:hunter2@example.org/repo"]}`:                             "cluster.extraManifests[0]",
		`cluster: {extraManifests: [""]}`:                                                                       "cluster.extraManifests[0]",
		`cluster: {extraManifests: ["https://example.org/"], extraManifestHeaders: {"Token: hunter2": "x"}}`:    "bare name",
		`cluster: {extraManifests: ["https://example.org/"], extraManifestHeaders: {"Token": "hunter2\nmore"}}`: "cluster.extraManifestHeaders.Token",
	} {
		_, _, findings := render.Load(testconfig.Text(t, machine.TypeControlPlane, patch), testconfig.Host())
		require.ErrorContains(t, findings.Err(), want, patch)
		assert.NotContains(t, findings.Err().Error(), "hunter2", patch)
	}
}

func TestExtraManifestIDContainsNoSecret(t *testing.T) {
	const url = "https://user:hunter2@example.org:8443/a%20b.yaml?key=hunter2#hunter2"
	assert.Equal(t, "05-https://example.org:8443/a%20b.yaml", render.ExtraManifestID(k8s.ExtraManifest{Priority: "05", Name: url, URL: url}))
}

func TestANoBreakSpaceInAManifestIsNamed(t *testing.T) {
	findingsFor := func(manifest string) config.Findings {
		_, findings := load(t, fmt.Sprintf("cluster: {inlineManifests: [{name: a, contents: %q}]}", "apiVersion: v1\nkind: ConfigMap\n"+manifest))
		return findings
	}
	assert.ErrorContains(t, findingsFor("metadata:\n\u00a0\u00a0name: a\n").Err(), "line 4: has a no-break space")
	assert.ErrorContains(t, findingsFor("metadata:\n  name:\u00a0a\n  namespace: b\n").Err(), "line 4: has a no-break space")

	findings := findingsFor("metadata: {name: a}\ndata:\n\u00a0\u00a0key: value\n")
	require.NoError(t, findings.Err())
	assert.Contains(t, strings.Join(findings.Warnings(), "\n"), "line 5: has a no-break space")
}
