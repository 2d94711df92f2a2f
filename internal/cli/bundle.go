package cli

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/internal/bundle"
	"github.com/tholepin/thole/internal/cluster/addon"
	"github.com/tholepin/thole/internal/helm"
	"github.com/tholepin/thole/internal/host/pullfault"
	"github.com/tholepin/thole/internal/release"
)

func newBundleCommand() *cobra.Command {
	cmd := newGroupCommand("bundle", "Make image bundles for nodes that reach no registry")
	cmd.AddCommand(newBundleBuildCommand(), newBundleReleaseCommand())
	return cmd
}

func newBundleBuildCommand() *cobra.Command {
	var (
		output                  string
		configs, addons, charts []string
		opts                    bundle.Options
	)
	cmd := &cobra.Command{
		Use:   "build",
		Short: "Write every image that a cluster needs to one OCI archive",
		Long: `Write every image that a cluster needs to one OCI archive.

Images are pulled from their registries, or with --from-binaries assembled from
a folder that has kube-apiserver, kube-controller-manager, kube-scheduler,
kube-proxy, kubelet, etcd, coredns and pause. nft and a static busybox come from
that folder too, or else from this machine.

With --config the bundle has exactly the images that those machine configs name,
in their manifests and static pods too, pulled by their mirrors and logins. It
also has the chart of each HelmChart, and the images that the chart names.`,
		Example: `  thole bundle build -o bundle.tar --image nginx:1.29
  thole bundle build -o bundle.tar --config controlplane.yaml --config worker.yaml
  thole bundle build -o bundle.tar --from-binaries ./binaries`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if output == "" || output == "-" {
				return errors.New("write bundle: --output needs a file name")
			}
			var err error
			if opts.Addons, err = addon.Parse(addons...); err != nil {
				return err
			}
			if opts.Charts, err = helm.ReadCharts(charts); err != nil {
				return err
			}
			if err = readNeeds(cmd, configs, &opts); err != nil {
				return err
			}
			opts.Progress = func(name string) { cmd.PrintErrln("adding", name) }
			if err := bundle.Build(cmd.Context(), output, opts); err != nil {
				if cmd.Context().Err() != nil {
					return fmt.Errorf("write bundle %s: interrupted", output)
				}
				return withBundleRemedy(err, opts)
			}
			cmd.PrintErrln("wrote", output)
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&output, "output", "o", "bundle.tar", "the `FILE` to write")
	flags.StringVar(&opts.KubernetesVersion, "kubernetes-version", "",
		"the `VERSION` of the Kubernetes images (default: that of --from-binaries, or else "+release.DefaultKubernetes()+")")
	flags.StringVar(&opts.Binaries, "from-binaries", "", "assemble the cluster's images from the programs in `DIR`")
	flags.StringArrayVar(&opts.Extra, "image", nil, "also pull the image `NAME` (repeatable)")
	flags.StringArrayVar(&addons, "addon", nil, "also add the images of the add-on `NAME` (repeatable)")
	flags.StringArrayVar(&charts, "chart", nil, "also add the Helm chart `FILE`, as from 'helm package' (repeatable)")
	flags.StringArrayVar(&opts.Include, "include", nil, "also add the images of the bundle `FILE`, such as a release of Thole (repeatable)")
	flags.StringVar(&opts.Platform, "platform", "linux/"+runtime.GOARCH, "the `PLATFORM` of the nodes")
	flags.StringArrayVar(&configs, "config", nil, "collect the images of the machine config `FILE` (repeatable)")
	return cmd
}

func newBundleReleaseCommand() *cobra.Command {
	var output, version, platform string
	cmd := &cobra.Command{
		Use:   "release PROGRAM",
		Short: "Write the image of a build of Thole, to upgrade nodes to",
		Long: `Write a bundle with the image of a build of Thole, for 'talosctl upgrade --image'.
It has the thole PROGRAM, and the programs in libexec/thole that came with it.`,
		Example: "  thole bundle release bin/thole --version v1.2.0 -o thole.tar",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if version == "" || output == "" || output == "-" {
				return errors.New("give the program's version with --version, and a file name with --output")
			}
			name, err := bundle.BuildRelease(cmd.Context(), output, args[0], version, platform)
			if err == nil {
				cmd.PrintErrln("wrote", name, "to", output)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&output, "output", "o", "", "the `FILE` to write")
	flags.StringVar(&version, "version", "", "the `VERSION` that the program reports")
	flags.StringVar(&platform, "platform", "linux/"+runtime.GOARCH, "the `PLATFORM` of the program")
	return cmd
}

// readNeeds adds to opts what the machine configs need.
func readNeeds(cmd *cobra.Command, files []string, opts *bundle.Options) error {
	if len(files) == 0 {
		return nil
	}
	if cmd.Flags().Changed("kubernetes-version") {
		return errors.New("the machine config names the version of Kubernetes; leave out --kubernetes-version")
	}
	for _, file := range files {
		node, plan, err := (&previewFlags{hostname: "node"}).load(cmd, file, nil, false)
		if err != nil {
			return err
		}
		needs, err := bundle.NeedsOf(cmd.Context(), node.Model, plan)
		if err == nil {
			opts.Charts, err = helm.AddCharts(cmd.Context(), &needs, opts.Charts)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		for _, name := range needs.AlwaysPulled() {
			cmd.PrintErrf("warning: %s: a pod will ask a registry for %s even so; give it imagePullPolicy: IfNotPresent\n", file, name)
		}
		opts.Needs = append(opts.Needs, needs)
	}
	if !slices.ContainsFunc(opts.Needs, func(needs bundle.Needs) bool { return needs.Config.ControlPlane != nil }) {
		cmd.PrintErrln("warning: only a control plane's config names kube-proxy, CoreDNS and the manifests, which workers run too; add it with another --config")
	}
	return nil
}

func withBundleRemedy(err error, opts bundle.Options) error {
	if mismatch, ok := errors.AsType[*bundle.VersionError](err); ok {
		if strings.HasPrefix(mismatch.Program, "kube") && len(opts.Needs) == 0 {
			return fmt.Errorf("%w; replace it, or pass --kubernetes-version %s", err, mismatch.Reported)
		}
		return fmt.Errorf("%w; replace it with %s %s", err, mismatch.Program, mismatch.Want)
	}
	if _, ok := errors.AsType[*pullfault.Error](err); ok {
		remedy := "check the name, the platform, the network and your registry login"
		if opts.Binaries == "" {
			remedy += ", or use --from-binaries where no registry can be reached"
		}
		return fmt.Errorf("%w; %s", err, remedy)
	}
	return err
}
