//go:build e2e

// Package registry starts a node that has no bundle, from a real registry behind a proxy.
package registry

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

const wrongPassword = "wrong-Secret"

// firstPatch lacks the registry's CA, and has the wrong password.
const firstPatch = `
machine:
  env: {https_proxy: %q, no_proxy: "%s,10.96.0.0/12,10.244.0.0/16"}
  registries:
    mirrors: {"*": {endpoints: ["https://mirror.test"], skipFallback: true}}
    config: {mirror.test: {auth: {username: ci, password: wrong-Secret}}}
  kubelet: {extraConfig: {imageGCHighThresholdPercent: 100, evictionHard: {nodefs.available: 0%%, imagefs.available: 0%%}}}
  pods:
    - {apiVersion: v1, kind: Pod, metadata: {name: static}, spec: {restartPolicy: Never, containers: [{name: main, image: "example.org/static:1"}]}}
cluster:
  allowSchedulingOnControlPlanes: true
  discovery: {registries: {service: {disabled: true}}}
  inlineManifests:
    - name: job
      contents: |
        {apiVersion: batch/v1, kind: Job, metadata: {name: inline, namespace: kube-system},
         spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: "example.org/inline:1"}]}}}}`

type suite struct {
	*harness.Cluster
	ip, name string
	registry server
	proxy    *proxy
	// images are those that the config needs.
	images []string
}

func TestNodeWithoutBundle(t *testing.T) {
	c := harness.Create(t, localcluster.Options{Name: "registry", NoConfig: true, Bundle: harness.NoBundle})
	s := suite{Cluster: c, ip: c.IPs[0], name: c.Nodes()[0].Name, registry: startRegistry(t)}
	s.proxy, s.images = startProxy(t, c.Gateway(), s.registry), s.registry.pushCluster(t)
	for _, word := range []string{"static", "inline"} {
		s.images = append(s.images, "example.org/"+word+":1")
		s.registry.push(t, "example.org/"+word+":1", harness.GreetingImage(t, word))
	}

	// The doctor's case needs a node whose kubelet is held back, as this one's is.
	leave := s.squat(t)
	_ = t.Run("unknown CA", s.unknownCA) &&
		t.Run("doctor finds a taken port", func(t *testing.T) { s.takenPort(t); leave() }) &&
		t.Run("wrong password", s.wrongPassword) &&
		t.Run("progress", s.progress) &&
		t.Run("cluster", s.cluster) &&
		t.Run("a pulled image is on the disk", s.pulledToDisk) &&
		t.Run("bundle of the config", s.bundle) &&
		t.Run("doctor knows its own node", s.ownNode)
}

func (s suite) unknownCA(t *testing.T) {
	dir := t.TempDir()
	harness.Program("talosctl", "gen", "config", "pulled", "https://"+s.ip+":6443", "--kubernetes-version", release.KubernetesVersion, "--output-dir", dir,
		"--config-patch-control-plane", fmt.Sprintf(firstPatch, s.proxy.url, s.CIDR())).Run(t)
	s.Talosctl(s.ip, "apply-config", "--insecure", "--file", filepath.Join(dir, "controlplane.yaml")).Run(t)
	s.Command("talosctl", "config", "merge", filepath.Join(dir, "talosconfig")).Run(t)
	s.Command("talosctl", "config", "endpoint", s.ip).Run(t)
	s.expectReason(t, "the registry's certificate is from an unknown CA")
}

func (s suite) wrongPassword(t *testing.T) {
	s.Patch(t, s.ip, "machine: {registries: {config: {mirror.test: {tls: {ca: "+base64.StdEncoding.EncodeToString(s.registry.ca)+"}}}}}")
	s.expectReason(t, "the registry refuses the login")
}

func (s suite) expectReason(t *testing.T, reason string) {
	t.Helper()
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, s.Talosctl(s.ip, "service", "kubelet").Run(t), "pull image "+release.KubernetesImage("kubelet", release.KubernetesVersion)+": "+reason)
		waits := s.Talosctl(s.ip, "get", "waits").Run(t)
		for _, image := range []string{release.EtcdImage, release.PauseImage, release.KubernetesImage("kube-apiserver", release.KubernetesVersion)} {
			assert.Contains(t, waits, "pull image "+image+": "+reason)
		}
	})
}

func (s suite) progress(t *testing.T) {
	s.Patch(t, s.ip, "machine: {registries: {config: {mirror.test: {auth: {password: "+password+"}}}}}")
	// containerd downloads three layers at a time, so one of the two may not get its turn.
	harness.Eventually(t, func(t *assert.CollectT) {
		statuses := s.Talosctl(s.ip, "service", "kubelet").Run(t) + s.Talosctl(s.ip, "service", "etcd").Run(t)
		assert.Regexp(t, `waiting for image \S+ [1-9]0% of [\d.]+ MiB pulled`, statuses)
	})
	s.proxy.release()
}

func (s suite) cluster(t *testing.T) {
	harness.Eventually(t, func(t *assert.CollectT) { s.Talosctl(s.ip, "bootstrap").Run(t) })
	s.Talosctl(s.ip, "kubeconfig", s.Kubeconfig()).Run(t)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, "static", s.Kubectl("logs", "static-"+s.name).Run(t))
		assert.Equal(t, "inline", s.Kubectl("-n", "kube-system", "logs", "job/inline").Run(t))
	})
	s.Kubectl("-n", "kube-system", "rollout", "status", "--timeout="+harness.Patience.String(), "deployment/coredns").Run(t)
	s.Settled(t, s.ip)

	for _, args := range [][]string{{"services"}, {"service", "kubelet"}, {"service", "etcd"}, {"logs", "machined"}, {"logs", "kubelet"}, {"logs", "containerd"}} {
		shown := s.Talosctl(s.ip, args...).Run(t)
		for _, secret := range []string{password, wrongPassword, proxyPassword} {
			assert.False(t, strings.Contains(shown, secret), "talosctl %v shows %s", args, secret)
		}
	}
	for host := range s.proxy.strays.Range {
		t.Errorf("the node asked the proxy for %s", host)
	}
}

func (s suite) pulledToDisk(t *testing.T) {
	s.registry.push(t, "example.org/durable:1", harness.ProgramImage(t, "/durable", make([]byte, 1<<16)))
	s.Talosctl(s.ip, "image", "pull", "example.org/durable:1").Run(t)
	unpacked, _ := filepath.Glob(s.ProcPath(s.ip, "root"+paths.ContainerdRoot) + "/*.overlayfs/snapshots/*/fs/durable")
	require.Len(t, unpacked, 1)
	harness.ExpectOnDisk(t, unpacked[0])
}

func (s suite) bundle(t *testing.T) {
	pinned := amongPlatforms(t, harness.GreetingImage(t, "pinned"))
	s.registry.push(t, "example.org/pinned:1", pinned)
	digest, err := pinned.Digest()
	require.NoError(t, err)

	file := filepath.Join(t.TempDir(), "bundle.tar")
	config := s.Talosctl(s.ip, "get", "machineconfig", "v1alpha1", "-o", "jsonpath={.spec}").Run(t)
	build := harness.Program("thole", "bundle", "build", "--config", "-", "--image", "example.org/pinned:1@"+digest.String(), "-o", file)
	refusal := build.With(strings.Replace(config, password, wrongPassword, 1)).Fail(t)
	assert.Contains(t, refusal, "the registry refuses the login")
	assert.NotContains(t, refusal, "Secret")
	build.With(config).Run(t)

	text, err := exec.Command("tar", "-xOf", file, oci.ImageIndexFile).Output()
	require.NoError(t, err)
	var index oci.Index
	require.NoError(t, json.Unmarshal(text, &index))
	var names []string
	for _, entry := range index.Manifests {
		names = append(names, entry.Annotations[oci.AnnotationRefName])
	}
	assert.ElementsMatch(t, append([]string{"example.org/pinned@" + digest.String()}, s.images...), names)

	// Manifests pin the digest of an index, of which a bundle has one platform's image.
	harness.Program("thole", "cluster", "load", s.Name(), file).Run(t)
	s.Kubectl("run", "pinned", "--image=example.org/pinned:1@"+digest.String(), "--image-pull-policy=Never", "--restart=Never").Run(t)
	harness.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, "pinned", s.Kubectl("logs", "pinned").Run(t)) })
}
