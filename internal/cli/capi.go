package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	controllerlog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tholepin/thole/internal/capi"
	"github.com/tholepin/thole/internal/release"
)

func newCAPICommand() *cobra.Command {
	cmd := newGroupCommand("capi", "Let Cluster API make clusters on a pool of hosts")
	cmd.AddCommand(newManagerCommand(), newComponentsCommand())
	cmd.AddCommand(poolCommands()...)
	return cmd
}

func newManagerCommand() *cobra.Command {
	var options capi.Options
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	cmd := &cobra.Command{
		Use:   "manager",
		Short: "Run the Cluster API provider's controllers",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if options.ReleaseTimeout <= 0 || options.ProbePeriod <= 0 {
				return errors.New("--release-timeout and --probe-every must be above zero")
			}
			loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
			management, err := loader.ClientConfig()
			if err == nil && options.LeaderNamespace == "" {
				options.LeaderNamespace, _, err = loader.Namespace()
			}
			if err != nil {
				return fmt.Errorf("find the management cluster: %w; give it with --kubeconfig", err)
			}
			log := logr.FromSlogHandler(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			controllerlog.SetLogger(log)
			klog.SetLogger(log)
			return capi.Run(cmd.Context(), management, options, log)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&rules.ExplicitPath, "kubeconfig", "", "the management cluster's kubeconfig (default: $KUBECONFIG, ~/.kube/config, then the pod's account)")
	flags.StringVar(&options.Namespace, "namespace", "", "watch only this namespace")
	flags.BoolVar(&options.LeaderElect, "leader-elect", false, "work only while this manager has the Lease")
	flags.StringVar(&options.LeaderNamespace, "leader-namespace", "", "the Lease's namespace (default: the pod's, or the kubeconfig's)")
	flags.StringVar(&options.MetricsAddress, "metrics-listen", "0", "serve Prometheus metrics on this `HOST:PORT`; 0 for nowhere")
	flags.StringVar(&options.HealthAddress, "health-listen", "0", "serve /healthz on this `HOST:PORT`; 0 for nowhere")
	flags.DurationVar(&options.ReleaseTimeout, "release-timeout", 5*time.Minute, "how long a deletion waits for its host to be cleaned")
	flags.DurationVar(&options.ProbePeriod, "probe-every", 30*time.Second, "how often each host is asked for its state")
	return cmd
}

func newComponentsCommand() *cobra.Command {
	var image string
	cmd := &cobra.Command{
		Use:     "components",
		Short:   "Print the Cluster API provider's CRDs, RBAC and Deployment",
		Example: "  thole capi components | kubectl apply -f -",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			text, err := capi.Components(image)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(text)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&image, "image", release.Image(release.Version()), "the manager's image, which is that of a release of Thole")
	return cmd
}
