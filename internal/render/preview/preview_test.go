package preview_test

import (
	"encoding/base64"
	"os"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/render/preview"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func plan(t *testing.T, text []byte) *render.Plan {
	_, plan, findings := render.Load(text, testconfig.Host())
	require.NoError(t, findings.Err())
	return plan
}

func TestNoSecretIsShown(t *testing.T) {
	patch, err := os.ReadFile("../testdata/everything.patch.yaml")
	require.NoError(t, err)
	text := testconfig.Text(t, machine.TypeControlPlane, string(patch))

	rendered := preview.Render(plan(t, text))
	changes, err := preview.Compare(&render.Plan{}, plan(t, text))
	require.NoError(t, err)
	diff, err := preview.ConfigDiff(nil, text)
	require.NoError(t, err)

	keys := testconfig.Secrets(t)
	_, tokenSecret, _ := strings.Cut(keys.Secrets.BootstrapToken, ".")
	secrets := []string{"hunter2", tokenSecret, keys.TrustdInfo.Token, keys.Cluster.Secret, keys.Secrets.SecretboxEncryptionSecret}
	for _, key := range [][]byte{keys.Certs.OS.Key, keys.Certs.K8s.Key, keys.Certs.Etcd.Key, keys.Certs.K8sAggregator.Key, keys.Certs.K8sServiceAccount.Key} {
		secrets = append(secrets, strings.Split(string(key), "\n")[1], base64.StdEncoding.EncodeToString(key))
	}
	for _, shown := range []string{rendered, changes.Diff, diff} {
		assert.Contains(t, shown, "rotate-server-certificates")
		for _, secret := range secrets {
			assert.NotContains(t, shown, secret)
			assert.NotContains(t, shown, base64.StdEncoding.EncodeToString([]byte(secret)))
		}
	}
	_, err = config.ParseYAML([]byte(rendered))
	assert.NoError(t, err)
}

func TestCompareSaysWhatRestarts(t *testing.T) {
	before := plan(t, testconfig.Text(t, machine.TypeControlPlane))
	oldToken, _, _ := strings.Cut(testconfig.Secrets(t).Secrets.BootstrapToken, ".")
	for patch, want := range map[string]string{
		"machine: {nodeLabels: {a: b}}":                   "nothing",
		"cluster: {apiServer: {certSANs: [example.org]}}": "nothing",
		"cluster: {apiServer: {auditPolicy: {apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}}}": "kube-apiserver",
		"cluster: {token: abcdef.0123456789abcdef}":                                                                "kubelet\nWould remove: Secret kube-system/bootstrap-token-" + oldToken,
		"machine: {controlPlane: {scheduler: {disabled: true}}}":                                                   "nothing\nWould remove: kube-scheduler",
		"machine: {registries: {config: {a.example: {auth: {password: new}}}}}":                                    "containerd",
	} {
		changes, err := preview.Compare(before, plan(t, testconfig.Text(t, machine.TypeControlPlane, patch)))
		require.NoError(t, err)
		assert.Equal(t, "Would restart: "+want, changes.Summary(), patch)
		assert.NotEmpty(t, changes.Diff, patch)
	}
	same, err := preview.Compare(before, before)
	require.NoError(t, err)
	assert.Empty(t, same)
}

func TestCompareSaysWhatIsRemoved(t *testing.T) {
	object := func(kind, metadata string) string {
		return "{apiVersion: v1, kind: " + kind + ", metadata: {" + metadata + "}}\\n---\\n"
	}
	inline := func(name, objects string) string {
		return "cluster: {inlineManifests: [{name: " + name + `, contents: "` + objects + `"}]}`
	}
	before := plan(t, testconfig.Text(t, machine.TypeControlPlane,
		"machine: {files: [{op: create, path: /var/a, content: a}], pods: [{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, image: i}]}}]}",
		"{machine: {controlPlane: {scheduler: {disabled: true}}}, cluster: {extraManifests: ['https://example.org/a?token=hunter2']}}",
		inline("one", object("ConfigMap", "name: gone, namespace: shop")+object("ConfigMap", "name: moved")+object("Namespace", "name: kept")+
			object("Namespace", "name: gone, annotations: {thole.dev/prune: 'true'}")+object("ConfigMap", "name: kept, annotations: {thole.dev/prune: 'false'}"))))
	changes, err := preview.Compare(before, plan(t, testconfig.Text(t, machine.TypeControlPlane, inline("two", object("ConfigMap", "name: moved, namespace: default")))))
	require.NoError(t, err)
	assert.Equal(t, "Would restart: nothing\nWould start: kube-scheduler\n"+
		"Would remove: the config's content of /var/a, pod default-p, ConfigMap shop/gone, Namespace gone, the objects of manifest 99-https://example.org/a", changes.Summary())
}
