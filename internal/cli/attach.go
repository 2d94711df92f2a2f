package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tholepin/thole/internal/cluster/clientconfig"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/pkg/attach"
)

type attachFlags struct {
	kubeconfig, context, namespace, talosconfig string
	writeTalosconfig, writeKubeconfig           string
	allNamespaces, health                       bool
	options                                     attach.Options
}

func newAttachCommand() *cobra.Command {
	var f attachFlags
	cmd := &cobra.Command{
		Use:   "attach NAME",
		Short: "Get the machines, credentials and health of a Cluster API cluster",
		Long: `Get the machines, credentials and health of a Talos or Thole cluster that Cluster API manages.

Credentials are merged into the files that you name. No entry of such a file is
changed, and neither is its current context.

The exit status is 2 if --health does not pass, and 1 for any other error.`,
		Example: `  thole attach production -n clusters --health
  thole attach production --write-talosconfig ~/.talos/config --write-kubeconfig ~/.kube/config`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "the management cluster's kubeconfig (default: $KUBECONFIG, then ~/.kube/config)")
	flags.StringVar(&f.context, "context", "", "the context of that kubeconfig to use")
	flags.StringVarP(&f.namespace, "namespace", "n", "", "the Cluster's namespace (default: the context's)")
	flags.BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "look for the Cluster in every namespace")
	flags.StringVar(&f.writeTalosconfig, "write-talosconfig", "", "write or merge the cluster's talosconfig into this `file`")
	flags.StringVar(&f.writeKubeconfig, "write-kubeconfig", "", "write or merge the cluster's kubeconfig into this `file`")
	flags.BoolVar(&f.health, "health", false, "wait until the cluster is healthy")
	flags.BoolVar(&f.options.Wait, "wait", false, "wait for objects, Secrets and addresses that are missing")
	flags.DurationVar(&f.options.HealthTimeout, "timeout", 5*time.Minute, "how long to wait to attach, and then for health")
	flags.StringVar(&f.talosconfig, "talosconfig", "", "Talos credentials to use in place of those in the management cluster")
	flags.StringSliceVarP(&f.options.TalosEndpoints, "endpoints", "e", nil, "Talos API endpoints, in place of the control planes' addresses")
	flags.StringVar(&f.options.KubernetesEndpoint, "k8s-endpoint", "", "the cluster's Kubernetes API, in place of its kubeconfig's")
	flags.BoolVar(&f.options.PreferIPv6, "prefer-ipv6", false, "use a machine's IPv6 address where it has both kinds")
	cmd.MarkFlagsMutuallyExclusive("namespace", "all-namespaces")
	return cmd
}

func (f attachFlags) run(cmd *cobra.Command, name string) error {
	stderr := cmd.ErrOrStderr()
	f.options.Progress = func(line string) { fmt.Fprintln(stderr, line) }
	cluster, err := f.open(cmd.Context(), name)
	if errors.Is(err, attach.ErrIncomplete) && !f.options.Wait {
		return fmt.Errorf("%w; if the cluster is still being built, add --wait", err)
	}
	if err != nil {
		return err
	}
	defer cluster.Close()

	if err := printMachines(cmd.OutOrStdout(), cluster.Machines); err != nil {
		return err
	}
	for _, warning := range cluster.Warnings {
		fmt.Fprintln(stderr, "warning:", warning)
	}
	if err := errors.Join(
		mergeInto(stderr, f.writeTalosconfig, cluster.Talosconfig, clientconfig.MergeTalosconfig),
		mergeInto(stderr, f.writeKubeconfig, cluster.Kubeconfig, clientconfig.MergeKubeconfig),
	); err != nil || !f.health {
		return err
	}
	if err := cluster.Health(cmd.Context()); err != nil {
		fmt.Fprintln(stderr, "thole:", err)
		return exitUnhealthy
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s/%s is healthy\n", cluster.Namespace, cluster.Name)
	return err
}

func (f attachFlags) open(ctx context.Context, name string) (*attach.Cluster, error) {
	if f.options.HealthTimeout <= 0 {
		return nil, errors.New("--timeout must be more than zero")
	}
	if f.talosconfig != "" {
		var err error
		if f.options.Talosconfig, err = os.ReadFile(f.talosconfig); err != nil {
			return nil, fmt.Errorf("read the talosconfig: %w", err)
		}
	}
	management, namespace, err := f.management()
	if err != nil {
		return nil, fmt.Errorf("read the management cluster's kubeconfig: %w; name one with --kubeconfig or KUBECONFIG", err)
	}
	if f.allNamespaces {
		namespace = ""
	}
	ctx, cancel := context.WithTimeout(ctx, f.options.HealthTimeout)
	defer cancel()
	return attach.Open(ctx, management, namespace, name, f.options)
}

func (f attachFlags) management() (kubernetes.Interface, string, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: f.context})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("there is none")
	}
	if err != nil {
		return nil, "", err
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, "", err
	}
	management, err := kube.ClientFor(config)
	return management, cmp.Or(f.namespace, namespace), err
}

func printMachines(out io.Writer, machines []attach.Machine) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "MACHINE\tROLE\tPHASE\tADDRESS\tNOTE")
	for _, m := range machines {
		role, address, note := "worker", m.Address.String(), "from "+m.Source
		if m.ControlPlane {
			role = "controlplane"
		}
		if m.LeftOut != "" {
			address, note = "-", "left out: "+m.LeftOut
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", m.Name, role, cmp.Or(m.Phase, "-"), address, note)
	}
	return table.Flush()
}

// mergeInto adds credentials to the file at path, if one is named.
func mergeInto(log io.Writer, path string, added []byte, merge func(existing, added []byte) ([]byte, string, error)) error {
	if path == "" {
		return nil
	}
	// Dotfiles are often links, which a rename would replace.
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("merge into %s: it is not a regular file", path)
	}
	existing, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	merged, name, err := merge(existing, added)
	if err != nil {
		return fmt.Errorf("merge into %s: %w; name another file", path, err)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	if err := files.Write(path, merged, files.Private); err != nil {
		return err
	}
	fmt.Fprintf(log, "%s has the context %q\n", path, name)
	return nil
}
