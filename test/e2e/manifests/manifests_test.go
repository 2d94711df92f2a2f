//go:build e2e

// Package manifests tests the config's objects on a whole node. The guards have
// their tests beside the code, on a bare API server.
package manifests

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

const features = `
machine:
  kubelet:
    extraArgs: {rotate-server-certificates: "true"}
  features:
    kubernetesTalosAPIAccess: {enabled: true, allowedRoles: ["os:reader"], allowedKubernetesNamespaces: [kube-system]}
cluster:
  inlineManifests:
    - name: listed
      contents: |
        apiVersion: v1
        kind: List
        items:
          - {apiVersion: v1, kind: ServiceAccount, metadata: {name: listed}}
          - {apiVersion: v1, kind: Namespace, metadata: {name: listed}}
    - name: account
      contents: |
        {apiVersion: talos.dev/v1alpha1, kind: ServiceAccount, metadata: {name: reader, namespace: kube-system}, spec: {roles: ["os:reader"]}}
`

type cluster struct {
	*harness.Cluster
	node string
}

func TestManifests(t *testing.T) {
	created := harness.Create(t, localcluster.Options{Name: "manifests", Patches: []string{features}})
	c := cluster{Cluster: created, node: created.IPs[0]}
	t.Run("the kubelet gets a serving certificate", c.servingCertificate)
	t.Run("a pod uses the Talos API", c.talosAccess)
	t.Run("an inline manifest is edited and removed", c.inline)
	t.Run("a manifest is downloaded", c.download)
	t.Run("a broken manifest is refused", c.refusal)
	t.Run("upgrade-k8s spares a finished Job", c.finishedJob)
	t.Run("kube-proxy and API access are turned off", c.turnOff)
}

// change patches the config, and logs how long the cluster takes to show it.
func (c cluster) change(t *testing.T, what, patch, want string, get ...string) {
	t.Helper()
	began := time.Now()
	c.Patch(t, c.node, patch)
	c.expect(t, want, get...)
	t.Logf("%s took %s", what, time.Since(began).Round(10*time.Millisecond))
}

func (c cluster) expect(t *testing.T, want string, get ...string) {
	t.Helper()
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, want, c.Kubectl(append([]string{"get", "--ignore-not-found"}, get...)...).Run(t))
	})
}

func (c cluster) servingCertificate(t *testing.T) {
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Regexp(t, `kubelet-serving .* Approved,Issued`, c.Kubectl("get", "csr").Run(t))
		assert.NotEmpty(t, c.Kubectl("-n", "kube-system", "logs", "daemonset/kube-proxy").Run(t))
	})
}

func (c cluster) talosAccess(t *testing.T) {
	spec := corev1.PodSpec{
		Containers: []corev1.Container{{
			Name: "client", Image: release.ToolboxImage, Command: []string{"sleep", "3600"},
			VolumeMounts: []corev1.VolumeMount{{Name: "talos", MountPath: "/var/run/secrets/talos.dev"}},
		}},
		Volumes: []corev1.Volume{{Name: "talos", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "reader"}}}},
	}
	// talosctl may name the host's loader.
	for i, dir := range []string{"/lib", "/lib64", "/usr/lib"} {
		if _, err := os.Stat(dir); err == nil {
			name := fmt.Sprint("host-", i)
			spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: dir}}})
			spec.Containers[0].VolumeMounts = append(spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: name, MountPath: dir, ReadOnly: true})
		}
	}
	pod, err := json.Marshal(corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: metav1.ObjectMeta{Name: "client", Namespace: "kube-system"}, Spec: spec,
	})
	require.NoError(t, err)
	c.expect(t, "secret/reader", "-n", "kube-system", "secret", "reader", "-o", "name")
	c.Kubectl("create", "-f", "-").With(string(pod)).Run(t)
	c.Kubectl("-n", "kube-system", "wait", "--for=condition=Ready", "--timeout="+harness.Patience.String(), "pod/client").Run(t)

	program, err := os.ReadFile(harness.Root("bin/talosctl"))
	require.NoError(t, err)
	c.Kubectl("-n", "kube-system", "exec", "-i", "client", "--", "sh", "-c", "cat >/tmp/talosctl && chmod +x /tmp/talosctl").With(string(program)).Run(t)
	inPod := func(args ...string) harness.Command {
		return c.Kubectl(append([]string{"-n", "kube-system", "exec", "client", "--", "/tmp/talosctl", "--nodes", c.node}, args...)...)
	}
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Regexp(t, `serviceaccount/listed .* Applied`, inPod("get", "manifestobjects").Run(t))
	})
	for _, secret := range []string{"manifests", "wantedmanifests", "manifesterrors"} {
		assert.Contains(t, inPod("get", secret).Fail(t), "PermissionDenied")
	}
}

func (c cluster) inline(t *testing.T) {
	const (
		add   = `cluster: {inlineManifests: [{name: app, contents: "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {colour: %s}}"}]}`
		value = "jsonpath={.data.colour}"
	)
	c.change(t, "adding", fmt.Sprintf(add, "red"), "red", "configmap", "app", "-o", value)

	text := c.Talosctl(c.node, "get", "mc", "v1alpha1", "-o", "jsonpath={.spec}").Run(t)
	began := time.Now()
	c.Talosctl(c.node, "apply-config", "-f", "/dev/stdin").With(strings.ReplaceAll(text, "colour: red", "colour: green")).Run(t)
	c.expect(t, "green", "configmap", "app", "-o", value)
	t.Logf("editing took %s", time.Since(began).Round(10*time.Millisecond))

	c.change(t, "removing", `cluster: {inlineManifests: [{name: app, $patch: delete}]}`, "", "configmap", "app", "-o", "name")
}

func (c cluster) download(t *testing.T) {
	var up atomic.Bool
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !up.Load() || r.Header.Get("X-Token") != "in-header" || r.URL.Query().Get("key") != "in-query" {
			w.WriteHeader(http.StatusForbidden)
		}
		_, _ = w.Write([]byte("{apiVersion: v1, kind: ConfigMap, metadata: {name: fetched}}"))
	}))
	require.NoError(t, server.Listener.Close())
	var err error
	server.Listener, err = net.Listen("tcp", net.JoinHostPort(c.Gateway().String(), "0"))
	require.NoError(t, err)
	server.Start()
	defer server.Close()

	c.Patch(t, c.node, `cluster: {extraManifests: ["`+server.URL+`/app.yaml?key=in-query"], extraManifestHeaders: {X-Token: in-header}}`)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Regexp(t, `app.yaml: .* 403 Forbidden`, c.Talosctl(c.node, "get", "waits").Run(t))
	})
	up.Store(true)
	c.expect(t, "configmap/fetched", "configmap", "fetched", "-o", "name")
	assert.NotRegexp(t, "in-query|in-header", c.Talosctl(c.node, "logs", "machined").Run(t))
}

func (c cluster) refusal(t *testing.T) {
	patch := `cluster: {inlineManifests: [{name: a-broken, contents: "{apiVersion: v1, kind: Namespace, metadata: {name: x, labels: a=b}}"}]}`
	assert.Contains(t, c.Talosctl(c.node, "patch", "mc", "--patch", patch).Fail(t), "a-broken")
}

func (c cluster) finishedJob(t *testing.T) {
	pod := `{restartPolicy: Never, containers: [{name: main, image: '` + release.ToolboxImage + `', command: [sh, -c, exit]}]}`
	c.change(t, "running a Job", `cluster: {inlineManifests: [
  {name: job, contents: "{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, namespace: kube-system}, spec: {template: {spec: `+pod+`}}}"},
  {name: pod, contents: "{apiVersion: v1, kind: Pod, metadata: {name: bare, namespace: kube-system}, spec: `+pod+`}"}]}`,
		"1", "-n", "kube-system", "job", "migrate", "-o", "jsonpath={.status.succeeded}")
	runs := c.Kubectl("-n", "kube-system", "get", "job,pod", "-l", "job-name=migrate", "-o", "jsonpath={.items[*].metadata.uid}")
	before := runs.Run(t)
	require.Len(t, strings.Fields(before), 2)

	c.Talosctl(c.node, "upgrade-k8s", "--to", release.KubernetesVersion).Run(t)
	assert.Equal(t, before, runs.Run(t))
}

func (c cluster) turnOff(t *testing.T) {
	c.change(t, "withdrawing credentials", `machine: {features: {kubernetesTalosAPIAccess: {$patch: delete}}}`, "", "-n", "kube-system", "secret", "reader", "-o", "name")
	c.expect(t, "", "service,endpointslice", "talos", "talos-ipv4", "-o", "name")
	c.change(t, "disabling kube-proxy", `cluster: {proxy: {disabled: true}}`, "", "-n", "kube-system", "daemonset", "kube-proxy", "-o", "name")
	c.expect(t, "", "-n", "kube-system", "pods", "-l", "k8s-app=kube-proxy", "-o", "name")
}
