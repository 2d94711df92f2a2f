//go:build linux

package bringup

import (
	"net/netip"
	"testing"

	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/pkg/localcluster/internal/hostnet"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
)

var everything = inventory.Expect{ControlPlaneNodes: true, WorkerNodes: true, PodNetwork: true, KubeProxy: true, CoreDNS: true}

func layout(controlPlanes, workers int) *inventory.Cluster {
	network := hostnet.Network{Subnet: netip.MustParsePrefix("10.5.0.0/24")}
	return &inventory.Cluster{Name: "c", Nodes: inventory.Nodes("c", network, controlPlanes, workers), Expect: new(everything)}
}

func TestGenerateDefaults(t *testing.T) {
	configs, err := Generate(layout(2, 0), "v1.34.3", Patches{})
	require.NoError(t, err)
	assert.Equal(t, everything, configs.Expect)

	for _, text := range [][]byte{configs.Worker, configs.ControlPlane} {
		assert.NotContains(t, string(text), "# ")
		cfg, err := configloader.NewFromBytes(text)
		require.NoError(t, err)
		assert.Equal(t, "https://10.5.0.2:6443", cfg.Cluster().Endpoint().String())
		assert.Equal(t, "ghcr.io/siderolabs/kubelet:v1.34.3", cfg.Machine().Kubelet().Image())
		assert.True(t, cfg.Machine().Features().KubePrism().Enabled())
		assert.True(t, cfg.Cluster().Discovery().Registries().Kubernetes().Enabled())
		assert.False(t, cfg.Cluster().Discovery().Registries().Service().Enabled())
		assert.EqualValues(t, 100, cfg.Machine().Kubelet().ExtraConfig()["imageGCHighThresholdPercent"])
		assert.Equal(t, cfg.Machine().Type().IsControlPlane(), cfg.Cluster().ScheduleOnControlPlanes())
	}

	talosconfig, err := clientconfig.FromBytes(configs.Talosconfig)
	require.NoError(t, err)
	assert.Equal(t, []string{"10.5.0.2", "10.5.0.3"}, talosconfig.Contexts["c"].Endpoints)
}

func TestPatchesApplyInOrderAndSetExpectations(t *testing.T) {
	patches, err := LoadPatches(
		[]string{"machine: {nodeLabels: {who: all}, kubelet: {extraConfig: {maxPods: 50}}}"},
		[]string{"cluster: {network: {cni: {name: none}}, proxy: {disabled: true}}"},
		[]string{"machine: {nodeLabels: {who: worker}, kubelet: {skipNodeRegistration: true}}"})
	require.NoError(t, err)
	configs, err := Generate(layout(1, 1), "1.34.3", patches)
	require.NoError(t, err)

	assert.Equal(t, inventory.Expect{ControlPlaneNodes: true, CoreDNS: true}, configs.Expect)
	assert.Contains(t, string(configs.ControlPlane), "who: all")
	assert.NotContains(t, string(configs.ControlPlane), "allowSchedulingOnControlPlanes")
	for _, want := range []string{"who: worker", "maxPods: 50", "nodefs.available: 0%"} {
		assert.Contains(t, string(configs.Worker), want)
	}
}

func TestBadPatchIsNamed(t *testing.T) {
	_, err := LoadPatches(nil, nil, []string{"machine: {}", "machine: {nodeLables: {}}"})
	assert.ErrorContains(t, err, "read worker config patch 2")
	assert.ErrorContains(t, err, "nodeLables")

	_, err = LoadPatches([]string{"@" + t.TempDir() + "/absent.yaml"}, nil, nil)
	assert.ErrorContains(t, err, "absent.yaml")
}

func TestEmptyPatchesAreLeftOut(t *testing.T) {
	patches, err := LoadPatches([]string{""}, []string{"# to do\n"}, []string{"---\n"})
	require.NoError(t, err)
	assert.Empty(t, patches.controlPlane)
	assert.Empty(t, patches.worker)
}
