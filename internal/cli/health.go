package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/tholepin/thole/internal/cluster/clientconfig"
	"github.com/tholepin/thole/internal/cluster/health"
)

// Scripts depend on these exit statuses. Status 1 is for errors of the command itself.
const (
	exitUnhealthy   exitCode = 2
	exitUnreachable exitCode = 3
)

var healthStages = map[string]health.Until{"etcd": health.UntilEtcd, "api": health.UntilAPI, "nodes": health.UntilNodes, "all": health.UntilAll}

func healthCommands() []*cobra.Command {
	return []*cobra.Command{newHealthCommand(), newAttachCommand()}
}

type healthFlags struct {
	talosAccess
	kubernetesEndpoint, until, output string
	controlPlanes, workers            []string
	timeout                           time.Duration
}

func newHealthCommand() *cobra.Command {
	var f healthFlags
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Wait until a cluster is healthy, or say why it is not",
		Long: `Wait until a Thole or Talos cluster is healthy, or say why it is not.

The exit status is 0 if it is healthy, 2 if it is unhealthy, 3 if its Talos API
cannot be reached, and 1 for any other error.`,
		Example: `  thole health
  thole health --until api       # before installing a CNI
  thole health --timeout 0 -o json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	f.addFlags(flags)
	flags.StringVar(&f.kubernetesEndpoint, "k8s-endpoint", "", "the Kubernetes API, in place of the cluster's endpoint")
	flags.StringSliceVar(&f.controlPlanes, "control-plane-nodes", nil, "addresses of the expected control planes (default: discover the nodes)")
	flags.StringSliceVar(&f.workers, "worker-nodes", nil, "addresses of the expected workers")
	flags.StringVar(&f.until, "until", "all", "how much must be up: etcd, api, nodes or all")
	flags.DurationVar(&f.timeout, "timeout", 5*time.Minute, "how long to wait; 0 looks once")
	flags.StringVarP(&f.output, "output", "o", "text", "text or json")
	return cmd
}

func (f healthFlags) options() (health.Options, error) {
	until, known := healthStages[f.until]
	options := health.Options{KubernetesEndpoint: f.kubernetesEndpoint, Until: until, Timeout: f.timeout}
	switch {
	case !known:
		return options, fmt.Errorf("--until is %q; use etcd, api, nodes or all", f.until)
	case f.output != "text" && f.output != "json":
		return options, fmt.Errorf("--output is %q; use text or json", f.output)
	case f.timeout < 0:
		return options, errors.New("--timeout is negative; use 0 to look once")
	case len(f.workers) > 0 && len(f.controlPlanes) == 0:
		return options, errors.New("--worker-nodes turns discovery off; give --control-plane-nodes too")
	}
	var errs [3]error
	options.ControlPlanes, errs[0] = health.ParseAddresses(f.controlPlanes)
	options.Workers, errs[1] = health.ParseAddresses(f.workers)
	if f.kubernetesEndpoint != "" {
		_, errs[2] = clientconfig.ServerURL(f.kubernetesEndpoint)
	}
	return options, cmp.Or(errs[:]...)
}

func (f healthFlags) run(cmd *cobra.Command) error {
	options, err := f.options()
	if err != nil {
		return err
	}
	talos, err := f.connect(cmd.Context())
	if err != nil {
		return err
	}
	defer talos.Close()

	view := newHealthView(cmd.ErrOrStderr())
	options.Progress = view.show
	report, err := health.Run(cmd.Context(), talos, options)
	view.clear()
	switch {
	case err != nil && report.Status == "":
		return errors.New("interrupted")
	case f.output == "json":
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		err = encoder.Encode(report)
	default:
		_, err = fmt.Fprintln(cmd.OutOrStdout(), healthText(report))
	}
	switch report.Status {
	case health.Unhealthy:
		return exitUnhealthy
	case health.Unreachable:
		return exitUnreachable
	default:
		return err
	}
}

func (f healthFlags) connect(ctx context.Context) (*client.Client, error) {
	config, err := f.load()
	if err != nil {
		return nil, err
	}
	// By default gRPC would take up to two minutes to notice that a node has come up.
	reconnect := backoff.DefaultConfig
	reconnect.MaxDelay = time.Second
	return client.New(ctx, client.WithConfig(config),
		client.WithGRPCDialOptions(grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 5 * time.Second})))
}
