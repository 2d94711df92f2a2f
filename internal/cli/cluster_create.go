//go:build linux

package cli

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/internal/bundle"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
)

func newClusterCreateCommand() *cobra.Command {
	var opts localcluster.Options
	var timings bool
	cmd := &cobra.Command{
		Use:   "create [NAME]",
		Short: "Create a cluster and wait until it is ready",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			opts.Name = clusterName(args)
			if opts.ControlPlanes < 1 {
				return errors.New("--controlplanes: a cluster needs at least one")
			}
			if opts.From != "" && !cmd.Flags().Changed("controlplanes") && !cmd.Flags().Changed("workers") {
				opts.ControlPlanes, opts.Workers = 0, 0
			}
			return createCluster(cmd, opts, timings)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&opts.From, "from", "", "start from the save `SAVED`, with its nodes and data")
	f.IntVar(&opts.ControlPlanes, "controlplanes", 1, "number of control planes")
	f.IntVar(&opts.Workers, "workers", 1, "number of workers; with none, pods run on the control planes")
	f.StringArrayVar(&opts.Patches, "config-patch", nil, "`patch` for every node's config, inline or @file (repeatable)")
	f.StringArrayVar(&opts.ControlPlanePatches, "config-patch-control-plane", nil, "`patch` for control planes only")
	f.StringArrayVar(&opts.WorkerPatches, "config-patch-worker", nil, "`patch` for workers only")
	f.StringVar(&opts.KubernetesVersion, "kubernetes-version", "", "Kubernetes `version` (default: the bundle's, or "+release.DefaultKubernetes()+")")
	f.StringVar(&opts.Bundle, "bundle", "", "image bundle `file` that every node imports")
	f.TextVar(&opts.CIDR, "cidr", netip.Prefix{}, "the nodes' `subnet` (default: the first free /24 from 10.5.0.0)")
	f.BoolVar(&opts.Offline, "offline", false, "give the nodes no route off this machine")
	f.BoolVar(&opts.Private, "private", false, "hide this machine's home folders, other data and disks from the nodes")
	f.Func("mount", "show a folder in every node, as `HOST:NODE[:ro]` (repeatable)", func(text string) error {
		mount, err := localcluster.ParseMount(text)
		opts.Mounts = append(opts.Mounts, mount)
		return err
	})
	f.Func("publish", "forward a TCP port to the nodes, as `[ADDR:]HOST:NODE`; ADDR is 127.0.0.1 (repeatable)", func(text string) error {
		port, err := localcluster.ParsePort(text)
		opts.Ports = append(opts.Ports, port)
		return err
	})
	f.BoolVar(&opts.Registry, "registry", false, "serve a registry on localhost that the nodes pull from")
	f.Uint16Var(&opts.RegistryPort, "registry-port", 0, "do so on this `port` (default: the first free one from 5001)")
	addLimitFlags(f, &opts.Limits)
	f.StringArrayVar(&opts.Addons, "addon", nil, "install the add-on `NAME`; see 'thole addon list' (repeatable)")
	f.BoolVar(&opts.NetworkPolicies, "network-policies", false, "enforce NetworkPolicies")
	f.BoolVar(&opts.NoConfig, "no-config", false, "leave the nodes in maintenance mode")
	f.DurationVar(&opts.Timeout, "timeout", localcluster.DefaultTimeout, "give up after this long")
	f.BoolVar(&opts.Keep, "keep", false, "keep a cluster that does not come up, to look into it")
	f.BoolVar(&timings, "timings", false, timingsUsage)
	return cmd
}

func createCluster(cmd *cobra.Command, opts localcluster.Options, timings bool) (err error) {
	if opts.Offline && opts.Bundle == "" && !opts.NoConfig && opts.From == "" {
		cmd.PrintErrln("warning: offline nodes reach no public registry, and --bundle is not given")
	}
	if opts.Binary, err = os.Executable(); err != nil {
		return fmt.Errorf("find the thole binary: %w", err)
	}

	started := time.Now()
	view := newProgressView(cmd.ErrOrStderr())
	opts.Progress = view.show
	cluster, err := localcluster.Create(cmd.Context(), opts)
	view.close()
	if timings && cluster != nil {
		showTimings(cmd, cluster, started)
	}

	switch {
	case err == nil:
		return printAccess(cmd.OutOrStdout(), cluster, opts, time.Since(started))
	case cluster != nil:
		return fmt.Errorf("%w\n\nThe cluster is kept. Look inside with 'thole cluster exec %[2]s --node %[3]s -- bash',\nand remove it with 'thole cluster destroy %[2]s'",
			err, opts.Name, cluster.Nodes()[0].Address)
	}
	return err
}

// printAccess prints a new cluster's nodes, and the commands that reach it.
func printAccess(out io.Writer, cluster *localcluster.Cluster, opts localcluster.Options, took time.Duration) error {
	state := "is ready"
	if opts.NoConfig {
		state = "is in maintenance mode"
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "\nCluster %q %s after %s.\n\n", cluster.Name(), state, seconds(took))
	nodes := cluster.Nodes()
	for _, node := range nodes {
		fmt.Fprintf(w, "  %s\t%s\n", node.Name, node.Address)
	}

	if registry := cluster.Registry(); registry != "" {
		fmt.Fprintf(w, "\nIts registry is %s.\n", registry)
		if opts.NoConfig {
			fmt.Fprintf(w, "Give that name the mirror http://%s in the nodes' configs.\n", strings.Replace(registry, "localhost", cluster.Gateway().String(), 1))
		}
	}
	first := nodes[0].Address
	if opts.NoConfig {
		fmt.Fprintf(w, "\nTo configure it:\n\n  talosctl gen config %s https://%s --kubernetes-version %s\n",
			cluster.Name(), netip.AddrPortFrom(first, 6443), bundle.DefaultKubernetes(opts.Bundle))
		fmt.Fprintf(w, "  talosctl apply-config --insecure --nodes %s --file controlplane.yaml\n", first)
	} else {
		// Under make or sudo the binary is seldom on the user's PATH.
		fmt.Fprintf(w, "\nTo use it:\n\n  eval \"$(%s cluster env %s)\"\n", shellQuote(os.Args[0]), cluster.Name())
		fmt.Fprintf(w, "  kubectl get nodes\n  talosctl --nodes %s services\n", first)
	}
	return w.Flush()
}
