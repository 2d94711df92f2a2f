package manifests

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

// inline returns a patch with manifests, given as pairs of a name and a text.
func inline(t *testing.T, pairs ...string) string {
	t.Helper()
	manifests := []any{}
	for i := 0; i < len(pairs); i += 2 {
		manifests = append(manifests, map[string]string{"name": pairs[i], "contents": pairs[i+1]})
	}
	text, err := json.Marshal(map[string]any{"cluster": map[string]any{"inlineManifests": manifests}})
	require.NoError(t, err)
	return string(text)
}

func configMap(name, data string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {%s}}\n", name, data)
}

func controlPlane(t *testing.T, name string, patches ...string) render.Node {
	t.Helper()
	node := testconfig.Node(t, machine.TypeControlPlane, patches...)
	node.Host.Hostname = name
	return node
}

// publicText is all that someone who is no administrator can read.
func publicText(t *testing.T, env *reconciletest.Env) string {
	t.Helper()
	all := []any{resources.Waits.List(env), resources.Diagnostics.List(env), resources.ManifestObjects.List(env), resources.ManifestStatus.Get(env)}
	for _, line := range env.Logs.All() {
		all = append(all, line.Message, line.ContextMap())
	}
	text, err := json.Marshal(all)
	require.NoError(t, err)
	return string(text)
}
