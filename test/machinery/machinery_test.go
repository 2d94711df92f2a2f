// Package machinery_test compares how Thole reads a config with how the machinery of Talos 1.14 does.
//
// It is a module of its own because that machinery needs a "replace" line, with which "go install"
// would refuse Thole's module. One program cannot hold two versions of machinery, so the tests run bin/thole.
package machinery_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/encoder"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var keys = sync.OnceValues(func() (*secrets.Bundle, error) {
	// This contract has no RSA key, which takes seconds to make.
	return secrets.NewBundle(secrets.NewClock(), config.TalosVersion1_6)
})

func generated(t *testing.T, contract *config.VersionContract, typ machine.Type, options ...generate.Option) []byte {
	t.Helper()
	bundle, err := keys()
	require.NoError(t, err)
	input, err := generate.NewInput("test", "https://198.51.100.10:6443", "1.34.3", append(options,
		generate.WithSecretsBundle(bundle), generate.WithVersionContract(contract), generate.WithInstallDisk("/dev/sda"))...)
	require.NoError(t, err)
	provider, err := input.Config(typ)
	require.NoError(t, err)
	text, err := provider.EncodeBytes(encoder.WithComments(encoder.CommentsAll))
	require.NoError(t, err)
	return text
}

func patched(t *testing.T, text []byte, patch string) []byte {
	t.Helper()
	loaded, err := configpatcher.LoadPatch([]byte(patch))
	require.NoError(t, err, patch)
	output, err := configpatcher.Apply(configpatcher.WithBytes(text), []configpatcher.Patch{loaded})
	require.NoError(t, err, patch)
	text, err = output.Bytes()
	require.NoError(t, err)
	return text
}

func document(kind, fields string) string {
	return fmt.Sprintf("---\n{apiVersion: v1alpha1, kind: %s, %s}\n", kind, fields)
}

func file(t *testing.T, text []byte) string {
	path := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(path, text, 0o600))
	return path
}

func thole(t *testing.T, args ...string) (stdout, stderr string, ok bool) {
	t.Helper()
	var out, errs strings.Builder
	command := exec.CommandContext(t.Context(), "../../bin/thole", args...)
	command.Stdout, command.Stderr = &out, &errs
	require.NoError(t, command.Start())
	ok = command.Wait() == nil
	return out.String(), errs.String(), ok
}

func rendered(t *testing.T, text []byte, flags ...string) string {
	t.Helper()
	stdout, stderr, ok := thole(t, append([]string{"render", file(t, text)}, flags...)...)
	require.True(t, ok, stderr)
	return stdout
}

func TestBothGeneratedFormsRenderAlike(t *testing.T) {
	for _, options := range [][]generate.Option{
		nil,
		{
			generate.WithAllowSchedulingOnControlPlanes(true), generate.WithKubePrismPort(7446), generate.WithLocalAPIServerPort(6444),
			generate.WithDNSDomain("example.internal"), generate.WithAdditionalSubjectAltNames([]string{"api.example.com"}),
			generate.WithSysctls(map[string]string{"net.core.somaxconn": "4096"}), generate.WithClusterDiscovery(false),
		},
	} {
		for _, typ := range []machine.Type{machine.TypeControlPlane, machine.TypeWorker} {
			old, next := generated(t, config.TalosVersion1_13, typ, options...), generated(t, config.TalosVersion1_14, typ, options...)
			require.Contains(t, string(next), "kind: KubeletConfig")
			_, stderr, ok := thole(t, "diff", file(t, old), file(t, next))
			assert.True(t, ok, stderr)
			if typ == machine.TypeControlPlane {
				// Only the new form opens the health endpoints to anonymous callers.
				next = patched(t, next, document("KubeAuthenticationConfig", "$patch: delete"))
			}
			assert.Equal(t, rendered(t, old), rendered(t, next))
		}
	}
}

func TestAGeneratedConfigDrawsOneNote(t *testing.T) {
	for _, typ := range []machine.Type{machine.TypeControlPlane, machine.TypeWorker} {
		_, stderr, ok := thole(t, "validate", file(t, generated(t, config.TalosVersion1_14, typ)))
		assert.True(t, ok)
		assert.Regexp(t, `^.*these defaults of 'talosctl gen config' are left to the host: .*\n$`, stderr)
	}
}

// schema is the part of machinery's JSON schema that names fields.
type schema struct {
	Ref         string `json:"$ref"`
	Enum        []any
	Items       *schema
	Properties  map[string]schema
	Definitions map[string]schema `json:"$defs"`
}

// example returns a value that has every field, each set to null.
func (s schema) example(definitions map[string]schema) any {
	switch {
	case s.Ref != "":
		return definitions[strings.TrimPrefix(s.Ref, "#/$defs/")].example(definitions)
	case s.Items != nil && s.Items.example(definitions) != nil:
		return []any{s.Items.example(definitions)}
	case s.Properties == nil:
		return nil
	}
	fields := map[string]any{}
	for name, field := range s.Properties {
		if fields[name] = field.example(definitions); name == "kind" || name == "apiVersion" {
			fields[name] = append(field.Enum, nil)[0]
		}
	}
	return fields
}

func TestEveryKindAndFieldIsKnown(t *testing.T) {
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "github.com/siderolabs/talos/pkg/machinery").Output()
	require.NoError(t, err)
	text, err := os.ReadFile(strings.TrimSpace(string(dir)) + "/config/schemas/config.schema.json")
	require.NoError(t, err)
	var root schema
	require.NoError(t, json.Unmarshal(text, &root))

	var files []string
	for _, name := range slices.Sorted(maps.Keys(root.Definitions)) {
		definition := root.Definitions[name]
		if definition.Properties["kind"].Enum == nil && name != "v1alpha1.Config" {
			continue
		}
		example := definition.example(root.Definitions).(map[string]any)
		if kind, ok := example["kind"].(string); ok && !strings.HasSuffix(kind, "Config") {
			// The schema has one kind without its suffix.
			example["kind"] = kind + "Config"
		}
		text, err := json.Marshal(example)
		require.NoError(t, err)
		files = append(files, file(t, text))
	}
	require.Greater(t, len(files), 80)

	_, stderr, _ := thole(t, append([]string{"validate", file(t, []byte(document("KubeletConfig", "novelty: 1")))}, files...)...)
	unknown := regexp.MustCompile(`.*no such (field|kind).*`).FindAllString(stderr, -1)
	require.Len(t, unknown, 1, strings.Join(unknown, "\n"))
	assert.Contains(t, unknown[0], "novelty")
}

type validationMode struct{}

func (validationMode) String() string        { return "test" }
func (validationMode) RequiresInstall() bool { return false }
func (validationMode) InContainer() bool     { return false }

// Each document of the new form is added to a config of the old form, and to a worker's.
func TestMixedFormsAreRefusedAlike(t *testing.T) {
	documents := strings.Split(string(patched(t, generated(t, config.TalosVersion1_14, machine.TypeControlPlane),
		document("KubeCredentialProviderConfig", "configuration: {}")+document("KubeTalosAPIAccessConfig", "allowedRoles: ['os:reader']")+
			document("SysctlConfig", "params: {net.core.somaxconn: '4096'}")+document("KernelModuleConfig", "name: nbd")+
			document("CRIBaseRuntimeSpecConfig", "overrides: {hostname: a}")+document("CRICustomizationConfig", "name: customization")+
			document("EtcFileConfig", "name: hosts")+document("KubeInlineManifestConfig", "name: a, manifest: '{apiVersion: v1, kind: Namespace, metadata: {name: a}}'"))), "\n---\n")[1:]
	require.Greater(t, len(documents), 30)

	for _, typ := range []machine.Type{machine.TypeControlPlane, machine.TypeWorker} {
		old := generated(t, config.TalosVersion1_13, typ)
		for _, added := range documents {
			kind := regexp.MustCompile(`kind: (\w+)`).FindStringSubmatch(added)[1]
			// Talos checks this kind against the old admission plugins, which it has nothing to do with.
			// The other two conflict only over what Thole leaves to the host.
			if kind == "KubeAuthorizerConfig" && typ == machine.TypeControlPlane || kind == "ResolverConfig" || kind == "UnattendedInstallConfig" {
				continue
			}
			text := fmt.Appendf(slices.Clone(old), "\n---\n%s\n", added)
			provider, err := configloader.NewFromBytes(text)
			if err == nil {
				_, err = provider.ValidateAsClient(validationMode{})
			}
			_, stderr, ok := thole(t, "validate", file(t, text))
			assert.Equal(t, err == nil, ok, "%s on a %s\nTalos: %v\nThole: %s", kind, typ, err, stderr)
		}
	}
}

func TestPatchesApplyAlike(t *testing.T) {
	base := patched(t, generated(t, config.TalosVersion1_14, machine.TypeControlPlane),
		document("KubeletConfig", "clusterDNS: [10.96.0.10], extraArgs: {v: ['1', '2']}, config: {maxPods: 50, evictionHard: {memory.available: 1Gi}}"))
	for _, patch := range []string{
		document("KubeletConfig", "clusterDNS: [10.96.0.11], extraArgs: {v: ['3']}, config: {maxPods: 60, evictionHard: {nodefs.available: 1%}}"),
		document("KubeletConfig", "config: {maxPods: {$patch: delete}}"),
		document("KubeNetworkConfig", "podSubnets: [10.8.0.0/16], nodeCIDRMaskSizeIPv4: 25"),
		document("KubeNodeConfig", "labels: {rack: a}, taints: {node-role.kubernetes.io/control-plane: {$patch: delete}}"),
		document("KubeAuditPolicyConfig", "configuration: {apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}"),
		document("KubeAuthenticationConfig", "configuration: {anonymous: {enabled: false}}"),
		document("KubeAdmissionControlConfig", "name: PodSecurity, configuration: {exemptions: {namespaces: [a]}}"),
		document("KubeAdmissionControlConfig", "name: PodSecurity, $patch: delete"),
		document("KubeFlannelCNIConfig", "$patch: delete") + document("KubeProxyConfig", "enabled: false"),
		"machine: {sysctls: {vm.swappiness: '1'}}\n" + document("SysctlConfig", "params: {net.core.somaxconn: '4096'}"),
	} {
		want := rendered(t, patched(t, base, patch))
		assert.NotEqual(t, rendered(t, base), want, patch)
		assert.Equal(t, want, rendered(t, base, "--config-patch", patch), patch)
	}
}
