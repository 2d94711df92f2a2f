package clusterfile_test

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/tholepin/thole/internal/cluster/clusterfile"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/render/preview"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

const (
	head = "name: test\nendpoint: https://192.0.2.1:6443\nkubernetesVersion: 1.34.2\n"
	one  = "nodes:\n  - {address: 192.0.2.1, role: controlplane}\n"
)

func secretsText(t *testing.T) string {
	text, err := yaml.Marshal(testconfig.Secrets(t))
	require.NoError(t, err)
	return string(text)
}

// load writes a cluster file, and the given names and contents beside it.
func load(t *testing.T, text string, others ...string) (*clusterfile.File, error) {
	dir := t.TempDir()
	for file := range slices.Chunk(append(others, "cluster.yaml", text), 2) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, file[0]), []byte(file[1]), 0o600))
	}
	return clusterfile.Load(filepath.Join(dir, "cluster.yaml"))
}

func configs(t *testing.T, text string, others ...string) (all []*config.Config, err error) {
	file, err := load(t, text, others...)
	if err != nil {
		return nil, err
	}
	secrets, err := file.Secrets(t.Context(), clusterfile.Terminal{Err: io.Discard})
	if err := errors.Join(err, file.ReadBackupKeys(t.Context(), clusterfile.Terminal{Err: io.Discard})); err != nil {
		return nil, err
	}
	for _, node := range file.Nodes {
		cfg, err := file.Config(node, secrets)
		if err != nil {
			return nil, err
		}
		all = append(all, cfg)
	}
	return all, nil
}

func TestMistakesHaveTheirLine(t *testing.T) {
	another, err := config.NewSecrets()
	require.NoError(t, err)
	foreign, err := another.Generate(config.Generation{ClusterName: "test", Endpoint: "https://a:1", KubernetesVersion: "1.34.3", Type: machine.TypeWorker, Address: "a"})
	require.NoError(t, err)

	for text, want := range map[string]string{
		"":                       "it is empty",
		"- a":                    "line 1: must be a mapping",
		head + one + "---\na: b": "line 7: it must be one YAML document",
		head + one + "patch: []": "patch (line 6): there is no such key; there are addons, backups, controlPlanePatches, ",
		head + one + "name: b":   "name (line 6): is already set on line 1",
		head:                     "nodes (line 1): is required",
		head + "nodes: []":       "nodes (line 4): has no control plane",
		head + "nodes:\n  - {address: 192.0.2.1, role: worker}":                                                       "has no control plane",
		head + one + "  - {address: '::ffff:192.0.2.1', role: worker}":                                                "nodes[1].address (line 6): ::ffff:192.0.2.1 is already the node on line 5",
		head + one + "  - {address: 192.0.2.2/24, role: worker}":                                                      `nodes[1].address (line 6): "192.0.2.2/24" is not a host's IP address`,
		head + one + "  - {address: 192.0.2.2, role: master}":                                                         "nodes[1].role (line 6): must be controlplane or worker",
		head + one + "  - {address: 192.0.2.2}":                                                                       "nodes[1].role (line 6): is required",
		head + one + "  - 192.0.2.2":                                                                                  "nodes[1] (line 6): must be a mapping",
		strings.Replace(head, "1.34.2", "1.30", 1) + one:                                                              "kubernetesVersion (line 3): must be a version with three numbers",
		strings.Replace(head, "https://", "", 1) + one:                                                                "endpoint (line 2): must be the URL",
		head + one + "patches: [missing.yaml]":                                                                        "patches[0] (line 6): open ",
		head + one + "patches: [bad.yaml]":                                                                            "patches[0] (line 6): bad.yaml: config refused: machine.nodeLables (line 2): there is no such field",
		head + one + "patches:\n  - machine: {nodeLables: {}}":                                                        "patches[0] (line 7): config refused: machine.nodeLables: there is no such field",
		head + one + "patches: a.yaml":                                                                                "patches (line 6): must be a list",
		head + one + "patches: [{machine: {type: worker}}]":                                                           "line 5: ",
		head + one + "patches: [{machine: {pods: [{a: b, $patch: delete}]}}]":                                         "line 6: apply this patch to 192.0.2.1",
		head + one + "secrets: a\nsecretsCommand: [b]":                                                                "secretsCommand (line 7): a cluster has one source of secrets",
		head + one + "secretsCommand: [sh, -c, 'echo hunter2; exit 3']":                                               "line 6: read the secrets from the output of sh: exit status 3",
		head + one + "secretsCommand: [echo, 'certs: hunter2']":                                                       "line 6: read the secrets from the output of echo: it is not what 'talosctl gen secrets' writes",
		head + one + "secretsSaveCommand: [tee]":                                                                      "secretsSaveCommand (line 6): needs secretsCommand",
		head + one + "  - {address: 192.0.2.2, role: worker, ssh: a}\n  - {address: 192.0.2.3, role: worker, ssh: a}": "nodes[2].ssh (line 7): a is already the host of the node on line 6",
		head + one + "addons: [storage, dns]":                                                                         `addons[1] (line 6): there is no add-on "dns"`,
		head + one + "addons: [{loadbalancer: a}]":                                                                    "addons[0] (line 6): must be a name",
		head + one + "addons: [loadbalancer]":                                                                         "addons (line 6): the add-on loadbalancer needs free addresses",
		head + one + "addons: [loadbalancer=192.0.2.0/30]":                                                            "includes 192.0.2.1",
		head + one + "tholeVersion: a/b":                                                                              "tholeVersion (line 6): must be a version",
		head + one + "  - {address: 192.0.2.2, role: worker, ssh: -oProxyCommand=a}":                                  "nodes[1].ssh (line 6): must be a destination of ssh",
		head + one + "install: {flags: [--open-firewal]}":                                                             "install.flags (line 6): unknown flag: --open-firewal",
		head + one + "install: {flags: [--config=a]}":                                                                 "install.flags (line 6): --config cannot be set",
		head + one + "backups: {url: 'https://a:hunter2@b/bucket', keys: a}":                                          "backups.url (line 6): must be the server",
		head + one + "backups: {url: 'https://a/bucket'}":                                                             "backups (line 6): needs either keys",
		head + one + backups:                                                                                          "line 6: read the keys of the backups from ",
		head + one + "backups: {url: 'https://a/bucket', keys: sops.yaml}":                                            "is encrypted with SOPS",
		head + one + "backups: {url: 'https://a/bucket', keysCommand: [echo, 'key = hunter2']}":                       "line 6: the output of echo must be YAML with",
		head + one + "backups: {url: 'https://a/bucket', keysCommand: [echo, 'secretAccessKey: *hunter2']}":           "line 6: read the keys of the backups from the output of echo",
		head + one + "secrets: sops.yaml":                                                                             "it is encrypted with SOPS",
		head + one + "  - {address: 192.0.2.2, config: foreign.yaml}":                                                 "line 6: the config of 192.0.2.2 is of another cluster than the secrets",
		head + one + "  - {address: 192.0.2.2, config: foreign.yaml, role: controlplane}":                             "nodes[1].role (line 6): is controlplane, and the config is that of a worker",
	} {
		_, err := configs(t, text, "secrets.yaml", secretsText(t), "bad.yaml", "machine:\n  nodeLables: {}", "sops.yaml", "sops: {}", "foreign.yaml", string(foreign))
		require.ErrorContains(t, err, want, text)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestPatchesApplyFromTheWidestToTheNodes(t *testing.T) {
	text := head + `secretsCommand: [cat, keys]
patches: [all.yaml]
controlPlanePatches: [{machine: {nodeAnnotations: &role {b: role, c: role}}}]
workerPatches:
nodes:
  - {address: 192.0.2.1, role: controlplane, patches: [{machine: {nodeAnnotations: {c: node}}}]}
  - {address: 192.0.2.2, role: worker, patches: [{machine: {nodeLabels: *role}}]}
`
	files := []string{"keys", secretsText(t), "all.yaml", "\ufeffmachine:\r\n  nodeAnnotations: {a: all, b: all}\r\n"}
	all, err := configs(t, text, files...)
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"a": "all", "b": "role", "c": "node"}, all[0].Model.Node.Annotations)
	assert.Equal(t, map[string]string{"a": "all", "b": "all"}, all[1].Model.Node.Annotations)
	assert.Equal(t, map[string]string{"b": "role", "c": "role"}, all[1].Model.Node.Labels)
	assert.Equal(t, config.Discovery{Enabled: true, Kubernetes: true}, all[1].Model.Discovery)

	again, err := configs(t, text, files...)
	require.NoError(t, err)
	assert.Equal(t, string(all[0].Text), string(again[0].Text))
}

func TestAWholeConfigGetsTheFilesVersion(t *testing.T) {
	const nodes = "nodes: [{address: 192.0.2.1, config: whole.yaml}, {address: 192.0.2.2, role: worker}]"
	for _, whole := range [][]byte{
		testconfig.Text(t, machine.TypeControlPlane, "cluster: {apiServer: {image: 'mirror.example.com/api:v1.34.3'}}"),
		testconfig.Documents(t, machine.TypeControlPlane, testconfig.Document("KubeAPIServerConfig", "image: 'mirror.example.com/api:v1.34.3'")),
	} {
		// With no secrets file, the secrets are those of the control plane's config.
		all, err := configs(t, head+nodes, "whole.yaml", string(whole))
		require.NoError(t, err)
		cp := all[0].Model.ControlPlane
		assert.Equal(t, "mirror.example.com/api:v1.34.2", cp.APIServer.Image)
		for _, image := range []string{cp.ControllerManager.Image, cp.Scheduler.Image, cp.Proxy.Image, all[0].Model.Kubelet.Image} {
			assert.Equal(t, "v1.34.2", config.ImageTag(image))
		}
		assert.Equal(t, all[0].Model.Cluster.Token, all[1].Model.Cluster.Token)
	}
}

func TestAddonsReachEachRoleOnceInEitherForm(t *testing.T) {
	const text = head + "addons: [storage, metrics]\nnodes: [{address: 192.0.2.1, config: whole.yaml}, {address: 192.0.2.2, role: worker}]"
	for _, whole := range [][]byte{testconfig.Text(t, machine.TypeControlPlane), testconfig.Documents(t, machine.TypeControlPlane)} {
		// The second round is that of a config which was imported from the cluster.
		for range 2 {
			all, err := configs(t, text, "whole.yaml", string(whole))
			require.NoError(t, err)
			whole = all[0].Text
			_, _, findings := render.Load(whole, testconfig.Host())
			require.NoError(t, findings.Err())
			assert.Len(t, all[0].Model.ControlPlane.Manifests, 2)
			assert.Equal(t, true, all[0].Model.Kubelet.ExtraConfig["serverTLSBootstrap"])
			assert.Equal(t, true, all[1].Model.Kubelet.ExtraConfig["serverTLSBootstrap"])
			assert.NotContains(t, string(all[1].Text), "thole-addon")
		}
	}
}

func TestExamples(t *testing.T) {
	secrets, err := config.ParseSecrets([]byte(secretsText(t)))
	require.NoError(t, err)
	paths, err := filepath.Glob("../../../examples/*/cluster.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		file, err := clusterfile.Load(path)
		require.NoError(t, err)
		for _, node := range file.Nodes {
			cfg, err := file.Config(node, secrets)
			require.NoError(t, err)
			_, _, findings := render.Load(cfg.Text, testconfig.Host())
			assert.NoError(t, findings.Err(), path)
		}
	}
}

// The refusal of an unknown key lists the known ones.
func TestTheSchemaHasEveryKey(t *testing.T) {
	type object struct{ Properties map[string]json.RawMessage }
	var schema struct {
		object
		Definitions struct{ Node object } `json:"$defs"`
	}
	text, err := os.ReadFile("../../../docs/cluster.schema.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &schema))
	for text, want := range map[string]object{head + one + "a: b": schema.object, head + "nodes: [{address: 192.0.2.1, role: controlplane, a: b}]": schema.Definitions.Node} {
		_, err := load(t, text)
		require.Error(t, err)
		assert.Equal(t, "there are "+strings.Join(slices.Sorted(maps.Keys(want.Properties)), ", "), regexp.MustCompile(`there are .*`).FindString(err.Error()))
	}
}

const backups = "backups: {url: 'https://s3.example.com/bucket/a', keys: keys.yaml}\n"

func TestOnlyControlPlanesGetTheKeysOfTheBackupsAndNoDiffShowsThem(t *testing.T) {
	files := []string{"secrets.yaml", secretsText(t), "keys.yaml", "\ufeffaccessKeyID: 0123\r\nsecretAccessKey: hunter2\r\n"}
	nodes := head + one + "  - {address: 192.0.2.2, role: worker}\n"
	without, err := configs(t, nodes, files...)
	require.NoError(t, err)
	with, err := configs(t, nodes+backups, files...)
	require.NoError(t, err)
	assert.Equal(t, string(without[1].Text), string(with[1].Text))

	encoded := base64.StdEncoding.EncodeToString([]byte("hunter2"))
	assert.Contains(t, string(with[0].Text), encoded)
	assert.Contains(t, string(with[0].Text), base64.StdEncoding.EncodeToString([]byte("0123")))
	diff, err := preview.ConfigDiff(without[0].Text, with[0].Text)
	require.NoError(t, err)
	assert.Contains(t, diff, "thole-backups")
	assert.NotContains(t, diff, encoded)

	imported, err := configs(t, head+backups+"nodes: [{address: 192.0.2.1, config: whole.yaml}]", append(files, "whole.yaml", string(with[0].Text))...)
	require.NoError(t, err)
	assert.Equal(t, string(with[0].Text), string(imported[0].Text))
}

func TestARotationReachesTheSecretsAndWholeConfigs(t *testing.T) {
	terminal := clusterfile.Terminal{Err: io.Discard}
	rotate := func(lines string) (*clusterfile.File, *config.Secrets, error) {
		file, err := load(t, head+lines+"nodes: [{address: 192.0.2.1, config: whole.yaml}]", "keys", secretsText(t), "whole.yaml", string(testconfig.Documents(t, machine.TypeControlPlane)))
		require.NoError(t, err)
		secrets, err := file.Secrets(t.Context(), terminal)
		require.NoError(t, err)
		secrets, err = secrets.BeginRotation(true, true)
		require.NoError(t, err)
		require.NoError(t, file.RotateWholeConfigs(secrets))
		return file, secrets.Rotated(), file.SaveSecrets(t.Context(), secrets.Rotated(), terminal)
	}
	_, _, err := rotate("secretsCommand: [cat, keys]\n")
	assert.ErrorContains(t, err, "add secretsSaveCommand")
	_, _, err = rotate("secretsCommand: [cat, keys]\nsecretsSaveCommand: [tee, other]\n")
	assert.ErrorContains(t, err, "does not print what secretsSaveCommand was given")

	for _, lines := range []string{"", "secrets: keys\n", "secretsCommand: [cat, keys]\nsecretsSaveCommand: [tee, keys]\n"} {
		file, rotated, err := rotate(lines)
		require.NoError(t, err)
		file, err = clusterfile.Load(file.Path)
		require.NoError(t, err)
		secrets, err := file.Secrets(t.Context(), terminal)
		require.NoError(t, err)
		cfg, err := file.Config(file.Nodes[0], secrets)
		require.NoError(t, err)
		assert.Equal(t, rotated.KubernetesCA(), cfg.Model.Cluster.CA)
	}
}
