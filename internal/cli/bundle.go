package cli

import (
	"errors"
	"fmt"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/internal/bundle"
	"github.com/tholepin/thole/internal/release"
)

func newBundleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bundle",
		Short: "Make image bundles for nodes that reach no registry",
		// Without these two, a mistyped subcommand would print help and succeed.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newBundleBuildCommand())
	return cmd
}

func newBundleBuildCommand() *cobra.Command {
	var (
		output string
		opts   bundle.Options
	)
	cmd := &cobra.Command{
		Use:   "build",
		Short: "Write every image that a cluster needs to one OCI archive",
		Long: `Write every image that a cluster needs to one OCI archive.

Images are pulled from their registries, or with --from-binaries assembled from
a folder that holds kube-apiserver, kube-controller-manager, kube-scheduler,
kube-proxy, kubelet, etcd, coredns and pause. nft and a static busybox come from
that folder too, or else from this machine.`,
		Example: `  thole bundle build -o bundle.tar --image nginx:1.29
  thole bundle build -o bundle.tar --from-binaries ./binaries`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if output == "" || output == "-" {
				return errors.New("write bundle: --output needs a file name")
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
	flags.StringVar(&opts.KubernetesVersion, "kubernetes-version", release.KubernetesVersion, "the `VERSION` of the Kubernetes images")
	flags.StringVar(&opts.Binaries, "from-binaries", "", "assemble the cluster's images from the programs in `DIR`")
	flags.StringArrayVar(&opts.Extra, "image", nil, "also pull the image `NAME` (repeatable)")
	flags.StringVar(&opts.Platform, "platform", "linux/"+runtime.GOARCH, "the `PLATFORM` of the nodes")
	return cmd
}

func withBundleRemedy(err error, opts bundle.Options) error {
	if mismatch, ok := errors.AsType[*bundle.VersionError](err); ok {
		if strings.HasPrefix(mismatch.Program, "kube") {
			return fmt.Errorf("%w; replace it, or pass --kubernetes-version %s", err, mismatch.Reported)
		}
		return fmt.Errorf("%w; replace it with %s %s", err, mismatch.Program, mismatch.Want)
	}
	if _, ok := errors.AsType[*bundle.PullError](err); ok {
		remedy := "check the name, the platform, the network and your registry login"
		if opts.Binaries == "" {
			remedy += ", or use --from-binaries where no registry can be reached"
		}
		return fmt.Errorf("%w; %s", err, remedy)
	}
	return err
}
