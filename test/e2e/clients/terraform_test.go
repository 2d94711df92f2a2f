//go:build e2e && long

package clients

import (
	"bytes"
	"context"
	"crypto/tls"
	"os"
	"path/filepath"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/cel"
	"github.com/siderolabs/talos/pkg/machinery/cel/celenv"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/config/types/block/blockhelpers"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/test/e2e/harness"
)

// These tests make the calls of the Terraform provider for Talos, which is not built here.

// settings are those of any local cluster.
const settings = `
machine:
  kubelet:
    extraConfig:
      imageGCHighThresholdPercent: 100
      evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%, imagefs.inodesFree: 0%}
cluster:
  discovery: {registries: {kubernetes: {disabled: false}, service: {disabled: true}}}
`

// operation is the work of one Terraform resource or data source.
type operation func(context.Context, *client.Client) error

// attempt connects as the provider does: with no certificate if the node answers Disks without one.
func (c cluster) attempt(ctx context.Context, node string, do operation) (maintenance bool, err error) {
	ctx = client.WithNode(ctx, node)
	talos, err := client.New(ctx, client.WithEndpoints(node), client.WithTLSConfig(&tls.Config{InsecureSkipVerify: true}))
	if err != nil {
		return false, err
	}
	defer talos.Close()
	if _, err := talos.Disks(ctx); err == nil {
		return true, do(ctx, talos)
	}
	if talos, err = client.New(ctx, client.WithEndpoints(node), client.WithConfigFromFile(c.Talosconfig())); err != nil {
		return false, err
	}
	defer talos.Close()
	return false, do(ctx, talos)
}

// terraform retries as the provider does, on any error but InvalidArgument, which it returns.
func (c cluster) terraform(t *testing.T, node string, do operation) (refusal error) {
	t.Helper()
	ctx := t.Context()
	harness.Eventually(t, func(t *assert.CollectT) {
		if _, refusal = c.attempt(ctx, node, do); client.StatusCode(refusal) != codes.InvalidArgument {
			assert.NoError(t, refusal)
		}
	})
	return refusal
}

func (c cluster) inMaintenance(ctx context.Context, t require.TestingT, node string) bool {
	maintenance, err := c.attempt(ctx, node, func(context.Context, *client.Client) error { return nil })
	require.NoError(t, err)
	return maintenance
}

func apply(text []byte) operation {
	return func(ctx context.Context, talos *client.Client) error {
		_, err := talos.ApplyConfiguration(ctx, &machine.ApplyConfigurationRequest{Data: text, Mode: machine.ApplyConfigurationRequest_AUTO})
		return err
	}
}

func bootstrap(ctx context.Context, talos *client.Client) error {
	return talos.Bootstrap(ctx, &machine.BootstrapRequest{})
}

func (c cluster) terraformCreates(t *testing.T) {
	harness.Program(talosctl13.program, "gen", "config", c.Name(), "https://"+c.cp+":6443", "--output", c.configs, "--talos-version", "v1.12",
		"--kubernetes-version", release.KubernetesVersion, "--config-patch", settings).Run(t)
	require.NoError(t, os.WriteFile(c.Talosconfig(), c.config(t, "talosconfig"), 0o600))
	c.Command("talosctl", "config", "endpoint", c.cp).Run(t)
	controlPlane, worker := c.config(t, "controlplane.yaml"), c.config(t, "worker.yaml")

	require.True(t, c.inMaintenance(t.Context(), t, c.cp))
	c.expectDisks(t)
	assert.Error(t, c.terraform(t, c.cp, apply([]byte("machine: ["))))
	require.NoError(t, c.terraform(t, c.cp, apply(controlPlane)))
	require.NoError(t, c.terraform(t, c.worker, apply(worker)))
	require.NoError(t, c.terraform(t, c.cp, bootstrap))
	require.NoError(t, c.terraform(t, c.cp, func(ctx context.Context, talos *client.Client) error {
		kubeconfig, err := talos.Kubeconfig(ctx)
		if err != nil {
			return err
		}
		return os.WriteFile(c.Kubeconfig(), kubeconfig, 0o600)
	}))
	c.Settled(t, c.cp)
	c.Settled(t, c.worker)

	assert.False(t, c.inMaintenance(t.Context(), t, c.cp))
	c.expectDisks(t)
	assert.ErrorContains(t, c.terraform(t, c.worker, bootstrap), "not a control plane")
	assert.ErrorContains(t, c.terraform(t, c.cp, apply(worker)), "machine.type")

	// The mode staged_if_needing_reboot stages a config if a dry run answers REBOOT.
	changed := bytes.Replace(controlPlane, []byte("imageGCHighThresholdPercent: 100"), []byte("imageGCHighThresholdPercent: 99"), 1)
	require.NoError(t, c.terraform(t, c.cp, func(ctx context.Context, talos *client.Client) error {
		reply, err := talos.ApplyConfiguration(ctx, &machine.ApplyConfigurationRequest{Data: changed, Mode: machine.ApplyConfigurationRequest_AUTO, DryRun: true})
		if err == nil {
			assert.Equal(t, machine.ApplyConfigurationRequest_NO_REBOOT, reply.Messages[0].Mode)
		}
		return err
	}))
}

// expectDisks reads the disks as the data source talos_machine_disks does.
func (c cluster) expectDisks(t *testing.T) {
	selector := cel.MustExpression(cel.ParseBooleanExpression("disk.size > 0u", celenv.DiskLocator()))
	require.NoError(t, c.terraform(t, c.cp, func(ctx context.Context, talos *client.Client) error {
		disks, err := blockhelpers.MatchDisks(ctx, talos.COSI, &selector)
		if err == nil && assert.NotEmpty(t, disks) {
			assert.FileExists(t, filepath.Join("/sys/block", filepath.Base(disks[0].TypedSpec().DevPath), "size"))
		}
		return err
	}))
}

// terraformDestroys resets the worker. The provider follows a reset with talosctl's code.
func (c cluster) terraformDestroys(t *testing.T) {
	c.run(talosctl14, c.worker, "--endpoints", c.worker, "reset", "--reboot", "--wait", "--timeout", harness.Patience.String(),
		"--system-labels-to-wipe", constants.StatePartitionLabel+","+constants.EphemeralPartitionLabel).Run(t)
	assert.True(t, c.inMaintenance(t.Context(), t, c.worker))
}
