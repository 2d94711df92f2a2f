//go:build e2e && long

package capi

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/labels"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/test/e2e/harness"
)

const (
	// localNode keeps the kubelet from judging the disk that all nodes share.
	localNode = `{machine: {kubelet: {extraConfig: {imageGCHighThresholdPercent: 100, evictionHard: {nodefs.available: 0%, imagefs.available: 0%}}}}}`
	// providerVersion is the version under which the provider is packaged.
	providerVersion = "v0.1.0"
)

// built returns a path in the folder that "make test-long" builds a release into.
func built(t *testing.T, release, path string) string {
	found, err := filepath.Glob(harness.Root(".cache/built/" + release + "-*[0-9]"))
	require.NoError(t, err)
	require.Len(t, found, 1, "run 'make test-long'")
	return filepath.Join(found[0], path)
}

// startManagement makes the first node a cluster of its own.
func (s site) startManagement(t *testing.T) {
	harness.Program("talosctl", "gen", "config", "management", "https://"+s.management+":6443", "--output", s.dir, "--kubernetes-version", release.KubernetesVersion,
		"--config-patch", localNode, "--config-patch", "{cluster: {discovery: {enabled: false}}}").Run(t)
	text, err := os.ReadFile(filepath.Join(s.dir, "talosconfig"))
	require.NoError(t, errors.Join(err, os.WriteFile(s.Talosconfig(), text, 0o600)))
	s.Command("talosctl", "config", "endpoint", s.management).Run(t)
	s.Talosctl(s.management, "apply-config", "--insecure", "--file", filepath.Join(s.dir, "controlplane.yaml")).Run(t)
	harness.Eventually(t, func(c *assert.CollectT) { s.Talosctl(s.management, "bootstrap").Run(c) })
	s.Talosctl(s.management, "kubeconfig", s.Kubeconfig()).Run(t)
	harness.Eventually(t, func(c *assert.CollectT) { s.Kubectl("wait", "--for=condition=Ready", "nodes", "--all").Run(c) })
}

// inside is a program of this machine on the management node's network, which has no way out. The
// upstream controllers listen on all addresses, and clusterctl may look for releases.
func (s site) inside(program string, args ...string) harness.Command {
	return harness.Command{
		Args: append([]string{"nsenter", "--net=" + s.ProcPath(s.management, "ns/net"), program}, args...),
		Env:  []string{"KUBECONFIG=" + s.Kubeconfig(), "HOME=" + s.dir, "XDG_CONFIG_HOME=" + s.dir, "CLUSTERCTL_DISABLE_VERSIONCHECK=true", "GOPROXY=off"},
	}
}

func (s site) clusterctl(t *testing.T, args ...string) harness.Command {
	return s.inside(built(t, "cluster-api", "bin/clusterctl"), append(args, "--config", filepath.Join(s.dir, "clusterctl.yaml"))...)
}

// upstream is a controller that runs as a plain process, with what kustomize and cert-manager would add done by hand.
type upstream struct {
	program, config string
	port            int
	// crdLabels name the contract that its CRDs follow.
	crdLabels labels.Set
	converts  bool
}

func (s site) startUpstream(t *testing.T) {
	pair, err := pki.SelfSigned(pki.Request{CommonName: "webhooks", Hosts: []string{"127.0.0.1"}, Server: true, Lifetime: pki.Day}, time.Now())
	require.NoError(t, errors.Join(err, os.WriteFile(filepath.Join(s.dir, "tls.crt"), pair, 0o600), os.WriteFile(filepath.Join(s.dir, "tls.key"), pair, 0o600)))
	talos := labels.Set{"cluster.x-k8s.io/v1beta1": "v1alpha3"}
	for _, u := range []upstream{
		{built(t, "cluster-api", "bin/cluster-api"), built(t, "cluster-api", "source/core/config"), 9501, nil, true},
		{built(t, "talos-providers", "bin/bootstrap"), built(t, "talos-providers", "bootstrap-source/config"), 9502, talos, false},
		{built(t, "talos-providers", "bin/control-plane"), built(t, "talos-providers", "source/config"), 9503, talos, false},
	} {
		s.Kubectl("apply", "--server-side", "--filename=-").With(u.objects(t, pki.Split(pair).Crt)).Run(t)
		s.Kubectl("wait", "--for=condition=Established", "crd", "--all").Run(t)
		s.runUpstream(t, u)
	}
}

func (s site) runUpstream(t *testing.T, u upstream) {
	name := filepath.Base(u.program)
	log, err := os.Create(filepath.Join(s.dir, name+".log"))
	require.NoError(t, err)
	cmd := s.inside(u.program, fmt.Sprint("--webhook-port=", u.port), "--webhook-cert-dir="+s.dir, fmt.Sprint("--health-addr=127.0.0.1:", u.port+100), "--diagnostics-address=0").Cmd(t.Context())
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // The end of the test has killed it.
		if text, _ := os.ReadFile(log.Name()); assert.NoError(t, log.Close()) && t.Failed() {
			t.Logf("the end of the log of %s:\n%s", name, text[max(len(text)-6000, 0):])
		}
	})
	harness.Eventually(t, func(c *assert.CollectT) {
		s.inside("busybox", "wget", "-qO-", fmt.Sprintf("http://127.0.0.1:%d/readyz", u.port+100)).Run(c)
	})
}

// objects returns a controller's CRDs and webhooks, as YAML.
func (u upstream) objects(t *testing.T, certificate []byte) string {
	url := func(path string) *string { return new(fmt.Sprintf("https://127.0.0.1:%d%s", u.port, path)) }
	files, err := filepath.Glob(u.config + "/crd/bases/*.yaml")
	require.NoError(t, err)
	var documents []string
	for _, file := range files {
		documents = append(documents, edit(t, file, func(crd *apiextensionsv1.CustomResourceDefinition) {
			crd.Labels = labels.Merge(u.crdLabels, labels.Set{"clusterctl.cluster.x-k8s.io": ""})
			if u.converts {
				crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{
					ClientConfig: &apiextensionsv1.WebhookClientConfig{URL: url("/convert"), CABundle: certificate}, ConversionReviewVersions: []string{"v1"},
				}}
			}
		})...)
	}
	// The validating kind has a subset of this one's fields.
	documents = append(documents, edit(t, u.config+"/webhook/manifests.yaml", func(hooks *admissionv1.MutatingWebhookConfiguration) {
		hooks.Name = filepath.Base(u.program)
		for i, hook := range hooks.Webhooks {
			hooks.Webhooks[i].ClientConfig = admissionv1.WebhookClientConfig{URL: url(*hook.ClientConfig.Service.Path), CABundle: certificate}
		}
	})...)
	return strings.Join(documents, "---\n")
}

// edit returns the documents of a file, each changed.
func edit[T any](t *testing.T, file string, change func(*T)) (documents []string) {
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	for decoder := kubeyaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096); ; {
		var object *T
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return documents
		} else if assert.NoError(t, err); object != nil {
			change(object)
			changed, err := yaml.Marshal(object)
			require.NoError(t, err)
			documents = append(documents, string(changed))
		}
	}
}

// installProvider runs the provider as a pod, from the files and the image of a release.
func (s site) installProvider(t *testing.T) {
	repository, image := filepath.Join(s.dir, "infrastructure-thole", providerVersion), filepath.Join(s.dir, "image.tar")
	harness.Command{Args: []string{"env", "--chdir", harness.Root(""), "tools/package-provider.sh", providerVersion, repository}}.Run(t)
	harness.Program("thole", "bundle", "release", harness.Root("bin/thole"), "--version", providerVersion, "--output", image).Run(t)
	s.ImportImages(t, s.management, image)
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "clusterctl.yaml"),
		fmt.Appendf(nil, "providers: [{name: thole, type: InfrastructureProvider, url: %q}]", repository+"/infrastructure-components.yaml"), 0o600))

	components := s.clusterctl(t, "generate", "provider", "--infrastructure", "thole:"+providerVersion).Run(t)
	// The test freezes hosts, which must not be seen before it has made its claim.
	s.Kubectl("apply", "--server-side", "--filename=-").With(strings.Replace(components, "- --leader-elect", "- --leader-elect\n        - --probe-every=1h", 1)).Run(t)
	s.Kubectl("rollout", "status", "--namespace=thole-system", "deployment/thole-capi-manager", "--timeout=3m").Run(t)
}

func TestTheGeneratedFilesAreUpToDate(t *testing.T) {
	dir := t.TempDir()
	harness.Command{Args: []string{harness.Root(".cache/programs/controller-gen"), "object", "crd", "paths=" + harness.Root("internal/capi/v1alpha1"), "output:dir=" + dir}}.Run(t)
	generated, err := filepath.Glob(dir + "/*")
	require.NoError(t, err)
	assert.Len(t, generated, 6)
	for _, file := range generated {
		folder := map[string]string{".go": "v1alpha1", ".yaml": "manifests"}[filepath.Ext(file)]
		_, err := harness.Command{Args: []string{"cmp", file, filepath.Join(harness.Root("internal/capi"), folder, filepath.Base(file))}}.Try()
		assert.NoError(t, err, "run 'make generate'")
	}
}
