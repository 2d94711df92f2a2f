//go:build e2e && long && linux

package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"time"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/encoder"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
)

const (
	tholeName = "thole"

	controlPlaneConfig = workDir + "/controlplane.yaml"
	workerConfig       = workDir + "/worker.yaml"
	talosconfig        = workDir + "/talosconfig"
)

// noEviction is for the kubelets of both systems: the host's disk may be nearly full.
const noEviction = `{nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%", imagefs.inodesFree: "0%"}`

// localPatch is all that is changed in talosctl's config. The public discovery service is out of reach.
const localPatch = `{machine: {kubelet: {extraConfig: {imageGCHighThresholdPercent: 100, evictionHard: ` + noEviction + `}}},
 cluster: {discovery: {registries: {kubernetes: {disabled: false}, service: {disabled: true}}}}}`

// thole is driven through the Talos API, with configs from stock talosctl.
type thole struct{}

func (thole) layout() layout {
	return layout{name: tholeName, binary: tholeBinary, containerdRoot: paths.ContainerdRoot, containerdSocket: paths.ContainerdSocket}
}

// generateConfigs makes a new cluster's keys and configs in workDir.
func generateConfigs(ctx context.Context, endpoint string) error {
	return command(ctx, talosctl, "gen", "config", "bench", "https://"+endpoint, "--output", workDir, "--force",
		"--kubernetes-version", release.KubernetesVersion, "--with-docs=false", "--with-examples=false", "--config-patch", localPatch)
}

func (thole) configure(ctx context.Context, c *cluster) (action, []figure, error) {
	nodes, began := c.Nodes(), time.Now()
	if err := generateConfigs(ctx, apiServer(nodes[0])); err != nil {
		return nil, nil, err
	}
	generation := seconds("gen_config", time.Since(began))
	controlPlane, controlPlaneErr := os.ReadFile(controlPlaneConfig)
	worker, workerErr := os.ReadFile(workerConfig)

	give := func(ctx context.Context) error {
		// A node in maintenance mode has a throwaway certificate.
		maintenance := client.WithTLSConfig(&tls.Config{InsecureSkipVerify: true})
		group, ctx := errgroup.WithContext(ctx)
		for i, node := range nodes {
			config := worker
			if node.ControlPlane {
				config = controlPlane
			}
			group.Go(func() error {
				if err := applyConfig(ctx, node, maintenance, config); err != nil || i > 0 {
					return err
				}
				return bootstrap(ctx, node, c.Kubeconfig())
			})
		}
		return group.Wait()
	}
	return give, []figure{generation}, errors.Join(controlPlaneErr, workerErr)
}

func bootstrap(ctx context.Context, node localcluster.Node, kubeconfigPath string) error {
	retry := func(what string, f func(context.Context, *client.Client) error) error {
		return poll(ctx, what, func(ctx context.Context) error { return call(ctx, node, client.WithConfigFromFile(talosconfig), f) })
	}
	if err := retry("the bootstrap", func(ctx context.Context, c *client.Client) error {
		return c.Bootstrap(ctx, &machineapi.BootstrapRequest{})
	}); err != nil {
		return err
	}
	return retry("the node's kubeconfig", func(ctx context.Context, c *client.Client) error {
		kubeconfig, err := c.Kubeconfig(ctx)
		if err != nil {
			return err
		}
		return files.Write(kubeconfigPath, kubeconfig, files.Private)
	})
}

func (thole) editFlag(c *cluster) (action, error) {
	config, err := patchedConfig(fmt.Sprintf(`cluster: {apiServer: {extraArgs: {%s: %q}}}`, changedFlag, changedValue))
	node := c.Nodes()[0]
	return func(ctx context.Context) error {
		return applyConfig(ctx, node, client.WithConfigFromFile(talosconfig), config)
	}, err
}

// patchedConfig returns the generated control plane config with a patch.
func patchedConfig(text string) ([]byte, error) {
	config, readErr := os.ReadFile(controlPlaneConfig)
	patch, patchErr := configpatcher.LoadPatch([]byte(text))
	if err := errors.Join(readErr, patchErr); err != nil {
		return nil, err
	}
	patched, err := configpatcher.Apply(configpatcher.WithBytes(config), []configpatcher.Patch{patch})
	if err != nil {
		return nil, fmt.Errorf("patch the config: %w", err)
	}
	provider, err := patched.Config()
	if err != nil {
		return nil, fmt.Errorf("patch the config: %w", err)
	}
	return provider.EncodeBytes(encoder.WithComments(encoder.CommentsDisabled))
}

func applyConfig(ctx context.Context, node localcluster.Node, credentials client.OptionFunc, config []byte) error {
	err := call(ctx, node, credentials, func(ctx context.Context, c *client.Client) error {
		_, err := c.ApplyConfiguration(ctx, &machineapi.ApplyConfigurationRequest{Data: config, Mode: machineapi.ApplyConfigurationRequest_AUTO})
		return err
	})
	if err != nil {
		return fmt.Errorf("apply the config of %s: %w", node.Name, err)
	}
	return nil
}

// call makes a connection of its own, as each run of talosctl does.
func call(ctx context.Context, node localcluster.Node, credentials client.OptionFunc, f func(context.Context, *client.Client) error) error {
	c, err := client.New(ctx, credentials, client.WithEndpoints(node.Address.String()), client.WithGRPCDialOptions(grpc.WithNoProxy()))
	if err != nil {
		return err
	}
	defer c.Close()
	return f(ctx, c)
}
