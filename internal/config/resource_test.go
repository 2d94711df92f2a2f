package config_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	configres "github.com/siderolabs/talos/pkg/machinery/resources/config"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

// printed returns a config as "talosctl get mc -o yaml" prints it.
func printed(t *testing.T, node, id string, text []byte) string {
	provider, err := configloader.NewFromBytes(text)
	require.NoError(t, err)
	value, err := resource.MarshalYAML(configres.NewMachineConfigWithID(provider, id))
	require.NoError(t, err)
	out, err := yaml.Marshal(value)
	require.NoError(t, err)
	return fmt.Sprintf("node: %s\n%s", node, out)
}

const resourceHeader = "node: a\nmetadata: {type: MachineConfigs.config.talos.dev, id: v1alpha1}\n"

func TestUnwrapReadsWhatTalosctlPrints(t *testing.T) {
	text := testconfig.Text(t, machine.TypeControlPlane)
	want, findings := config.Load(text)
	require.NoError(t, findings.Err())
	active := printed(t, "a", "v1alpha1", text)
	main, _, _ := strings.Cut(string(text), "---\n")

	for name, test := range map[string]struct {
		file      string
		sameLines bool
	}{
		"a plain config":    {string(text), true},
		"one resource":      {active, true},
		"both IDs":          {printed(t, "a", "persistent", text) + "---\n" + active, true},
		"nodes that agree":  {active + "---\n" + printed(t, "b", "v1alpha1", text), true},
		"no node":           {printed(t, "", "v1alpha1", text), true},
		"saved on Windows":  {"\ufeff" + strings.ReplaceAll(active, "\n", "\r\n"), true},
		"spec in quotes":    {resourceHeader + "spec: " + strconv.Quote(string(text)), false},
		"spec as a mapping": {resourceHeader + "spec:\n  " + strings.ReplaceAll(main, "\n", "\n  "), false},
	} {
		source, err := config.Unwrap([]byte(test.file))
		require.NoError(t, err, name)
		got, findings := config.Load(source.Text)
		require.NoError(t, findings.Err(), name)
		assert.Equal(t, want.Model, got.Model, name)
		require.Equal(t, test.sameLines, source.SameLines, name)
		if source.SameLines {
			line := got.Locate(config.Findings{{Field: "machine.type"}})[0].Line
			assert.Contains(t, strings.Split(test.file, "\n")[line-1], "type: controlplane", name)
		}
	}
}

func TestUnwrapRefusesWhatIsAmbiguous(t *testing.T) {
	one, other := testconfig.Text(t, machine.TypeWorker), testconfig.Text(t, machine.TypeWorker, "machine: {nodeLabels: {a: b}}")
	active := printed(t, "a", "v1alpha1", one) + "---\n"
	for want, file := range map[string]string{
		"several nodes, a (line 1) and b (line ":           active + printed(t, "b", "v1alpha1", other),
		"configs v1alpha1 (line 1) and persistent (line ":  active + printed(t, "a", "persistent", other),
		"different versions of the config v1alpha1":        active + printed(t, "a", "v1alpha1", other),
		"stands beside the output of 'talosctl get'":       active + "apiVersion: v1alpha1\nkind: HostnameConfig\n",
		"line 1: this resource has no config in its spec":  resourceHeader,
		"type Members.cluster.talos.dev, not a machine co": "metadata: {type: Members.cluster.talos.dev, id: a}\nspec: {hostname: a}",
	} {
		_, err := config.Unwrap([]byte(file))
		assert.ErrorContains(t, err, want)
	}
}

func TestANodeSaysHowToGetTheConfigOutOfAResource(t *testing.T) {
	_, findings := config.Load([]byte(printed(t, "a", "v1alpha1", testconfig.Text(t, machine.TypeWorker))))
	require.Len(t, findings, 1)
	assert.ErrorContains(t, findings.Err(), "-o jsonpath='{.spec}'")
}
