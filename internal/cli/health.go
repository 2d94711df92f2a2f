package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/client"
	talosconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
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
	talosconfig, context, kubernetesEndpoint, until, output string
	endpoints, controlPlanes, workers                       []string
	timeout                                                 time.Duration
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
	flags.StringVar(&f.talosconfig, "talosconfig", "", "the talosconfig (default: $TALOSCONFIG, then ~/.talos/config)")
	flags.StringVar(&f.context, "context", "", "the context of the talosconfig to use")
	flags.StringSliceVarP(&f.endpoints, "endpoints", "e", nil, "Talos API endpoints, in place of the talosconfig's")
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
	path, text, err := readTalosconfig(f.talosconfig)
	if err != nil {
		return nil, fmt.Errorf("read the talosconfig: %w; name one with --talosconfig or TALOSCONFIG", err)
	}
	config, err := clientconfig.ParseTalosconfig(text, f.context)
	if err != nil {
		return nil, fmt.Errorf("read the talosconfig %s: %w", path, err)
	}
	if len(f.endpoints)+len(config.Contexts[config.Context].Endpoints) == 0 {
		return nil, fmt.Errorf("the talosconfig %s has no endpoints; give a control plane with --endpoints", path)
	}
	// By default gRPC would take up to two minutes to notice that a node has come up.
	reconnect := backoff.DefaultConfig
	reconnect.MaxDelay = time.Second
	return client.New(ctx, client.WithConfig(config), client.WithEndpoints(f.endpoints...),
		client.WithGRPCDialOptions(grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 5 * time.Second})))
}

// readTalosconfig searches the same paths as talosctl, but creates no file if there is none.
func readTalosconfig(path string) (found string, text []byte, err error) {
	if path = cmp.Or(path, os.Getenv("TALOSCONFIG")); path != "" {
		text, err = os.ReadFile(path)
		return path, text, err
	}
	defaults, err := talosconfig.GetDefaultPaths()
	for _, candidate := range defaults {
		text, readErr := os.ReadFile(candidate.Path)
		if !errors.Is(readErr, fs.ErrNotExist) {
			return candidate.Path, text, readErr
		}
		err = cmp.Or(err, readErr)
	}
	return "", nil, err
}
