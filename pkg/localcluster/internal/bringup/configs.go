//go:build linux

// Package bringup talks to a local cluster as any client would: it generates
// machine configs, calls the Talos API, and checks whether Kubernetes is ready.
//
// It uses no back door into a node, so a local cluster comes up the way real
// hosts do.
package bringup

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	accessors "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/encoder"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/tholepin/thole/internal/cluster/addon"
	tholeconfig "github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
)

// Patches are the user's changes to the config of each role.
type Patches struct {
	// Addons are applied first, so that a patch can change them.
	Addons addon.Choices

	controlPlane, worker []configpatcher.Patch
}

// LoadPatches parses patches, each inline or as @file.
func LoadPatches(all, controlPlane, worker []string) (Patches, error) {
	common, commonErr := loadPatches("config patch", all)
	forControlPlane, controlPlaneErr := loadPatches("control-plane config patch", controlPlane)
	forWorker, workerErr := loadPatches("worker config patch", worker)
	return Patches{controlPlane: slices.Concat(common, forControlPlane), worker: slices.Concat(common, forWorker)},
		errors.Join(commonErr, controlPlaneErr, workerErr)
}

func loadPatches(kind string, texts []string) ([]configpatcher.Patch, error) {
	var patches []configpatcher.Patch
	for i, text := range texts {
		patch, err := loadPatch(text)
		if err != nil {
			return nil, fmt.Errorf("read %s %d: %w", kind, i+1, err)
		}
		if patch != nil { // An empty patch changes nothing.
			patches = append(patches, patch)
		}
	}
	return patches, nil
}

func loadPatch(given string) (configpatcher.Patch, error) {
	path, isFile := strings.CutPrefix(given, "@")
	if !isFile {
		return tholeconfig.LoadPatch([]byte(given))
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return tholeconfig.LoadPatch(text)
}

// NeedIPv6 reports whether the patches give pods or Services IPv6 addresses.
func (p Patches) NeedIPv6() bool {
	return p.anyNetwork(func(network accessors.ClusterNetwork) bool {
		return strings.Contains(strings.Join(slices.Concat(network.PodCIDRs(), network.ServiceCIDRs()), ""), ":")
	})
}

// ReplaceCNI reports whether the patches turn the built-in pod network off.
func (p Patches) ReplaceCNI() bool {
	return p.anyNetwork(func(network accessors.ClusterNetwork) bool {
		return slices.Contains([]string{constants.NoneCNI, constants.CustomCNI}, network.CNI().Name())
	})
}

func (p Patches) anyNetwork(matches func(accessors.ClusterNetwork) bool) bool {
	return slices.ContainsFunc(slices.Concat(p.controlPlane, p.worker), func(patch configpatcher.Patch) bool {
		merge, ok := patch.(configpatcher.StrategicMergePatch)
		if !ok || merge.Provider().RawV1Alpha1() == nil || merge.Provider().RawV1Alpha1().ClusterConfig == nil {
			return false
		}
		return matches(merge.Provider().Cluster().Network())
	})
}

// recoverPanic turns machinery's panic on input such as a null list item into an error.
func recoverPanic(f func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("malformed YAML, such as an empty list item: %v", r)
		}
	}()
	return f()
}

// Configs are what a new cluster is made from.
type Configs struct {
	ControlPlane, Worker, Talosconfig []byte
	Expect                            inventory.Expect
}

// Of returns the config of a node's role.
func (c Configs) Of(node inventory.Node) []byte {
	if node.ControlPlane {
		return c.ControlPlane
	}
	return c.Worker
}

// Generate makes a cluster's secrets and configs.
func Generate(c *inventory.Cluster, kubernetesVersion string, patches Patches) (Configs, error) {
	endpoints := c.Endpoints()
	endpoint := "https://" + netip.AddrPortFrom(c.Nodes[0].Address, constants.DefaultControlPlanePort).String()
	input, err := generate.NewInput(c.Name, endpoint, strings.TrimPrefix(kubernetesVersion, "v"),
		// talosctl 1.12 refuses a config with keys that it does not know.
		generate.WithVersionContract(config.TalosVersion1_12),
		generate.WithEndpointList(endpoints),
		generate.WithKubePrismPort(constants.DefaultKubePrismPort),
		generate.WithAllowSchedulingOnControlPlanes(len(endpoints) == len(c.Nodes)),
	)
	if err != nil {
		return Configs{}, fmt.Errorf("generate secrets: %w", err)
	}

	if patches, err = patches.withOwn(c); err != nil {
		return Configs{}, err
	}
	var out Configs
	controlPlane, err := roleConfig(input, machine.TypeControlPlane, patches.controlPlane, &out.ControlPlane)
	if err != nil {
		return Configs{}, err
	}
	worker, err := roleConfig(input, machine.TypeWorker, patches.worker, &out.Worker)
	if err != nil {
		return Configs{}, err
	}
	out.Expect = inventory.Expect{
		ControlPlaneNodes: !controlPlane.Kubelet.SkipRegistration,
		WorkerNodes:       !worker.Kubelet.SkipRegistration,
		PodNetwork:        controlPlane.Network.CNI != constants.NoneCNI,
		KubeProxy:         controlPlane.ControlPlane != nil && !controlPlane.ControlPlane.Proxy.Disabled,
		CoreDNS:           controlPlane.ControlPlane != nil && !controlPlane.ControlPlane.CoreDNS.Disabled,
	}

	talosconfig, err := input.Talosconfig()
	if err == nil {
		out.Talosconfig, err = talosconfig.Bytes()
	}
	if err != nil {
		return Configs{}, fmt.Errorf("generate the talosconfig: %w", err)
	}
	return out, nil
}

// roleConfig returns the Model of the patched config of a role, and stores its YAML in text.
func roleConfig(input *generate.Input, role machine.Type, patches []configpatcher.Patch, text *[]byte) (*tholeconfig.Model, error) {
	cfg, err := input.Config(role)
	if err == nil {
		cfg, err = cfg.PatchV1Alpha1(localDefaults)
	}
	if err != nil {
		return nil, fmt.Errorf("generate the %s config: %w", role, err)
	}
	err = recoverPanic(func() error {
		patched, err := configpatcher.Apply(configpatcher.WithConfig(cfg), patches)
		if err != nil {
			return err
		}
		if cfg, err = patched.Config(); err != nil {
			return err
		}
		if raw := cfg.RawV1Alpha1(); raw == nil || raw.MachineConfig == nil || raw.ClusterConfig == nil {
			return errors.New("the machine and cluster sections must stay")
		}
		*text, err = cfg.EncodeBytes(encoder.WithComments(encoder.CommentsDisabled))
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("patch the %s config: %w", role, err)
	}
	// The node makes all other checks, and words their findings.
	loaded, findings := tholeconfig.LoadStored(*text)
	if loaded == nil {
		return nil, fmt.Errorf("patch the %s config: %w", role, findings.Err())
	}
	return loaded.Model, nil
}

func localDefaults(cfg *v1alpha1.Config) error {
	tholeconfig.SuitThole(cfg)
	// Nodes share the host's disk, which may be 95% full and still have room.
	cfg.MachineConfig.MachineKubelet.KubeletExtraConfig.Object = map[string]any{
		"imageGCHighThresholdPercent": 100,
		"evictionHard": map[string]any{
			"nodefs.available": "0%", "nodefs.inodesFree": "0%",
			"imagefs.available": "0%", "imagefs.inodesFree": "0%",
		},
	}
	return nil
}
