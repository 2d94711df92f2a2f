package machineconfig

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

// bundled are versions that Thole would never choose by itself.
var bundled = release.Defaults{Kubernetes: "1.35.1", EtcdImage: "registry.k8s.io/etcd:v3.6.1", CoreDNSImage: "registry.k8s.io/coredns/coredns:v1.12.0"}

func imageless(t *testing.T, patches ...string) []byte {
	return testconfig.WithoutImages(testconfig.Text(t, machine.TypeControlPlane, patches...))
}

func (a agent) applyText(text []byte, when resources.When) (warnings string) {
	result, err := a.Apply(a.t.Context(), resources.ApplyRequest{Text: text, When: when})
	require.NoError(a.t, err)
	return strings.Join(result.Warnings, "\n")
}

func (a agent) expectVersions(want release.Defaults) {
	a.t.Helper()
	model := resources.Model.Get(a.env)
	assert.Equal(a.t, []string{want.Image("kubelet"), want.Image("kube-apiserver"), want.EtcdImage, want.CoreDNSImage},
		[]string{model.Kubelet.Image, model.ControlPlane.APIServer.Image, model.ControlPlane.Etcd.Image, model.ControlPlane.CoreDNS.Image})
	assert.Empty(a.t, a.rollout.Status().Pending)
}

func (a agent) join() { a.hasJoined = func(*config.Model) bool { return true } }

func TestNodeKeepsItsVersions(t *testing.T) {
	dir := t.TempDir()
	a := start(t, dir, "1")
	a.Versions.Bundle = testconfig.Bundle(t, bundled)
	a.applyText(imageless(t), resources.Now)
	a.expectVersions(bundled)

	a = start(t, dir, "1")
	a.join()
	a.expectVersions(bundled)
	a.applyText(imageless(t, "machine: {nodeLabels: {name: next}}"), resources.Now)
	a.expectVersions(bundled)

	a.applyText(imageless(t, "machine: {nodeLabels: {name: staged}}"), resources.NextBoot)
	a = start(t, dir, "2")
	assert.Equal(t, "staged", a.name())
	a.expectVersions(bundled)

	require.NoError(t, a.Drop(t.Context()))
	a.applyText(imageless(t), resources.Now)
	a.expectVersions(release.Defaults{}.Complete())
}

func TestStandaloneKubeletKeepsItsVersion(t *testing.T) {
	a := start(t, t.TempDir(), "1")
	text := testconfig.WithoutImages(testconfig.Text(t, machine.TypeWorker, "machine: {kubelet: {skipNodeRegistration: true}}"))
	for _, bundle := range []string{testconfig.Bundle(t, bundled), ""} {
		a.Versions.Bundle = bundle
		a.applyText(text, resources.Now)
		assert.Equal(t, bundled.Image("kubelet"), resources.Model.Get(a.env).Kubelet.Image)
	}
}

func TestNodeOfTheFirstReleaseKeepsItsVersions(t *testing.T) {
	// That release ran 1.34.3 and etcd 3.6.17 where no image was named, whatever the other images were.
	text := []byte(strings.Replace(string(imageless(t)), "    apiServer:\n", "    apiServer:\n        image: registry.k8s.io/kube-apiserver:v1.37.0\n", 1))
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, configEntry), text, 0o600))
	for range 2 {
		model := resources.Model.Get(start(t, dir, "1").env)
		assert.Equal(t, "registry.k8s.io/kube-apiserver:v1.37.0", model.ControlPlane.APIServer.Image)
		assert.Equal(t, "ghcr.io/siderolabs/kubelet:v1.34.3", model.Kubelet.Image)
		assert.Equal(t, "registry.k8s.io/etcd:v3.6.17", model.ControlPlane.Etcd.Image)
	}
}

func TestNewNodeTakesTheVersionOfItsCluster(t *testing.T) {
	a := start(t, t.TempDir(), "1")
	a.Versions = Versions{Bundle: testconfig.Bundle(t, bundled), Cluster: func(context.Context, *config.Model) string { return "1.33.9" }}
	assert.Contains(t, a.applyText(imageless(t), resources.Now), "the bundle lacks registry.k8s.io/kube-apiserver:v1.33.9")
	want := bundled
	want.Kubernetes = "1.33.9"
	a.expectVersions(want)
}

func TestImageThatTheNodeHasDrawsNoWarning(t *testing.T) {
	const image = "registry.k8s.io/coredns/coredns:v1.14.7"
	a, text := start(t, t.TempDir(), "1"), testconfig.Text(t, machine.TypeControlPlane, "cluster: {coreDNS: {image: '"+image+"'}}")
	assert.NotContains(t, a.applyText(text, resources.Now), "bundle")

	a.Versions.Bundle = testconfig.Bundle(t, release.Defaults{Kubernetes: release.KubernetesVersion, CoreDNSImage: bundled.CoreDNSImage}.Complete())
	assert.Regexp(t, "cluster.coreDNS.image .*lacks "+image+".*set this field to the bundle's "+bundled.CoreDNSImage, a.applyText(text, resources.Now))

	a.Versions.Images = func(context.Context) []string { return []string{image} }
	assert.NotContains(t, a.applyText(text, resources.Now), "bundle")
}

func TestReportedTalos(t *testing.T) {
	dir := t.TempDir()
	a := start(t, dir, "1")
	assert.Equal(t, "v1.12.6+thole", a.TalosTag(), "every client knows the version of a node in maintenance mode")
	text := testconfig.Text(t, machine.TypeWorker, "machine: {kubelet: {image: 'ghcr.io/siderolabs/kubelet:v1.36.0'}}")
	a.applyText(text, resources.Now)
	assert.Equal(t, "v1.14.1+thole", a.TalosTag())

	a = start(t, dir, "1")
	assert.Equal(t, "v1.14.1+thole", a.TalosTag())
	a.Versions.Talos = "1.12"
	assert.Equal(t, "v1.12.6+thole", a.TalosTag())
	assert.Len(t, a.TalosWarnings(), 1)
	assert.Contains(t, a.applyText(text, resources.Now), "talos-version is 1.12")
}
