package render_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/render/preview"
	"github.com/tholepin/thole/internal/testutil/golden"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

var document = testconfig.Document

func loadDocuments(t *testing.T, patches ...string) (*config.Config, *render.Plan, config.Findings) {
	t.Helper()
	return render.Load(testconfig.Documents(t, machine.TypeControlPlane, patches...), testconfig.Host())
}

func apiServerFile(t *testing.T, plan *render.Plan, name string) string {
	files := plan.Components[0].Files.Files
	at := slices.IndexFunc(files, func(file hostspec.File) bool { return strings.HasSuffix(file.Path, "/"+name) })
	require.GreaterOrEqual(t, at, 0, name)
	return string(files[at].Content)
}

// So a move to the documents restarts nothing.
func TestBothFormsRenderAlike(t *testing.T) {
	_, got, findings := loadDocuments(t)
	require.NoError(t, findings.Err())
	want := plan(t)
	assert.Equal(t, preview.Render(want), preview.Render(got))
	assert.Equal(t, apiServerFile(t, want, "encryptionconfig.yaml"), apiServerFile(t, got, "encryptionconfig.yaml"))
}

func TestWhatOnlyDocumentsSay(t *testing.T) {
	_, plan, findings := loadDocuments(t, read(t, "testdata/documents.patch.yaml"))
	require.NoError(t, findings.Err())
	golden.Equal(t, "testdata/documents.golden.yaml", randomInGoldens.ReplaceAllString(preview.Render(plan), "${1}RANDOM"))
}

func encryptedWith(providers ...string) string {
	return document("KubeEtcdEncryptionConfig", "config: {resources: {$patch: delete}}") + "\x00" +
		document("KubeEtcdEncryptionConfig", "config: {resources: [{resources: [secrets], providers: [%s]}]}", strings.Join(providers, ", "))
}

func provider(name, key, secret string) string {
	return fmt.Sprintf("{%s: {keys: [{name: %s, secret: %q}]}}", name, key, secret)
}

// patches splits what encryptedWith has joined: one patch has each document only once.
func patches(text string) []string { return strings.Split(text, "\x00") }

func TestRefusalsOfDocuments(t *testing.T) {
	const secret = "aHVudGVyMmh1bnRlcjJodW50ZXIyaHVudGVyMmh1bnQ="
	for patch, want := range map[string]string{
		encryptedWith(provider("secretbox", "a", "aHVudGVyMg==")):                                         `KubeEtcdEncryptionConfig.config \(line \d+\): .*keys\[0\].secret: secret is not of the expected length`,
		encryptedWith("{identity: {}, aesgcm: {keys: [{name: a, secret: " + secret + "}]}}"):              `more than one provider`,
		encryptedWith("{kms: {name: a, endpoint: 'unix:///a', apiVersion: v2}}"):                          `no KMS provider`,
		document("KubeEtcdEncryptionConfig", "config: {resource: []}"):                                    `unknown field "resource"`,
		document("KubeAuthenticationConfig", "configuration: {jwt: [{issuer: {url: 'http://a'}}]}"):       `KubeAuthenticationConfig.configuration \(line \d+\): .*must be https`,
		document("KubeProxyConfig", "config: {metricsAddress: a}"):                                        `KubeProxyConfig.config \(line \d+\): unknown field "metricsAddress"`,
		document("KubeProxyConfig", "resources: {limits: {memory: 2GB}}"):                                 `KubeProxyConfig.resources.limits.memory .* not a quantity`,
		document("KubeAPIServerConfig", "extraArgs: {client-ca-file: a}"):                                 `KubeAPIServerConfig.extraArgs.client-ca-file .* use KubeAPIServerCAConfig.acceptedCAs`,
		document("KubeNetworkConfig", "nodeCIDRMaskSizeIPv4: 8"):                                          `KubeNetworkConfig.podSubnets .* cannot be divided into a /8`,
		document("CRICustomizationConfig", "name: a, content: '['"):                                       `CRICustomizationConfig.content \(line \d+\): .* not valid TOML`,
		document("KubeExternalManifestConfig", "name: a, url: 'ftp://a'"):                                 `KubeExternalManifestConfig.url \(line \d+\): must be an http`,
		document("KubeExternalManifestConfig", "name: a, url: 'https://a', headers: {A: \"hunter2\\n\"}"): `KubeExternalManifestConfig.headers.A \(line`,
		document("KubeStaticPodConfig", "name: a, pod: {apiVersion: v1, kind: Pod, metadata: {name: a}}"): `KubeStaticPodConfig.pod \(line \d+\): spec.containers is empty`,
	} {
		_, _, findings := loadDocuments(t, patches(patch)...)
		require.Error(t, findings.Err(), patch)
		assert.Regexp(t, want, findings.Err().Error())
		assert.NotRegexp(t, "hunter2|aHVudGVy", findings.Err().Error())
	}
}

// change returns what a running control plane says to a change from one config to another.
func change(t *testing.T, from, to []byte) string {
	t.Helper()
	node := func(text []byte) (*config.Config, render.Node) {
		cfg, _, findings := render.Load(text, testconfig.Host())
		require.NoError(t, findings.Err())
		return cfg, render.Node{Model: cfg.Model, Host: testconfig.Host()}
	}
	_, current := node(from)
	cfg, next := node(to)
	var findings config.Findings
	render.Transition{Current: current, Next: next, Joined: true}.Check(&findings)
	var lines []string
	for _, finding := range cfg.Locate(findings) {
		lines = append(lines, map[bool]string{true: "refused ", false: "warned "}[finding.Refusal]+finding.String())
	}
	return strings.Join(lines, "\n")
}

func TestSecretsStayReadable(t *testing.T) {
	secret := testconfig.Secrets(t).Secrets.SecretboxEncryptionSecret
	current, next := provider("secretbox", "key2", secret), provider("aesgcm", "next", strings.Repeat("A", 43)+"=")
	with := func(providers ...string) []byte {
		return testconfig.Documents(t, machine.TypeControlPlane, patches(encryptedWith(providers...))...)
	}
	old := testconfig.Text(t, machine.TypeControlPlane)

	assert.Empty(t, change(t, old, with(current)))
	assert.Empty(t, change(t, with(current), old))
	assert.Empty(t, change(t, old, with(current, next)))
	assert.Empty(t, change(t, with(current, next), with(next, current)))
	assert.Regexp(t, `^warned KubeEtcdEncryptionConfig.config .* key2 is removed`, change(t, with(next, current), with(next)))

	const unreadable = `^refused KubeEtcdEncryptionConfig.config \(line \d+\): Secrets .* secretbox key named key2, and would become unreadable`
	for _, to := range [][]byte{
		with(next), with(provider("secretbox", "key1", secret)), with(provider("aescbc", "key2", secret)), with("{identity: {}}"),
		[]byte(strings.Replace(string(with(current)), "[secrets]", "[configmaps]", 1)),
	} {
		assert.Regexp(t, unreadable, change(t, old, to))
	}
	assert.Empty(t, change(t, old, []byte(strings.Replace(string(with(current)), "[secrets]", "['*.*']", 1))))
}

func TestServiceAccountKeyIsRotatedInSteps(t *testing.T) {
	generated, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	next, err := pki.EncodeKey(generated)
	require.NoError(t, err)
	current := testconfig.Secrets(t).Certs.K8sServiceAccount.Key
	with := func(signing []byte, accepted ...[]byte) []byte {
		var public []string
		for _, key := range accepted {
			text, err := pki.PublicKey(key)
			require.NoError(t, err)
			public = append(public, fmt.Sprintf("%q", text))
		}
		return testconfig.Documents(t, machine.TypeControlPlane,
			document("KubeServiceAccountConfig", "issuer: {privateKey: %q}, accepted: {publicKeys: [%s]}", signing, strings.Join(public, ", ")))
	}

	assert.Empty(t, change(t, with(current), with(current, next)))
	assert.Empty(t, change(t, with(current, next), with(next, current)))
	assert.Empty(t, change(t, with(next, current), with(next)))
	assert.Contains(t, change(t, with(current), with(next, current)), "refused KubeServiceAccountConfig.issuer.privateKey")
	assert.Contains(t, change(t, with(current, next), with(next)), "refused KubeServiceAccountConfig.issuer.privateKey")

	_, plan, _ := render.Load(with(current, next), testconfig.Host())
	assert.Equal(t, 2, strings.Count(apiServerFile(t, plan, "service-account.pub"), "BEGIN PUBLIC KEY"))
}
