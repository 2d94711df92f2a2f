package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/internal/cluster/apply"
	"github.com/tholepin/thole/internal/host/files"
)

func (f *applyFlags) rotateCommand() *cobra.Command {
	var talos, kubernetes bool
	cmd := &cobra.Command{
		Use: "rotate", Short: "Replace the CAs of a cluster, and bring its secrets up to date",
		Long: `Replace the CAs of the Talos API and of Kubernetes, which ends every credential that they
have issued. The secrets, the nodes' whole configs, talosconfig and kubeconfig get the new ones.

If it is cut off, run it again.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !talos && !kubernetes {
				return errors.New("--talos and --kubernetes are both off, so there is nothing to replace")
			}
			return f.rotate(cmd, talos, kubernetes)
		},
	}
	cmd.Flags().BoolVar(&talos, "talos", true, "replace the CA of the Talos API")
	cmd.Flags().BoolVar(&kubernetes, "kubernetes", true, "replace the CA of Kubernetes")
	return cmd
}

func (f *applyFlags) rotate(cmd *cobra.Command, talos, kubernetes bool) error {
	cluster, err := f.open(cmd)
	if err != nil {
		return err
	}
	out := cmd.ErrOrStderr()
	ctx, unlock, err := cluster.Lock(cmd.Context(), lockHolder())
	if err != nil {
		return err
	}
	defer unlock()
	if cluster.Rotating() {
		fmt.Fprintln(out, "Going on with the rotation that was cut off.")
	} else {
		if err := cluster.CheckRotation(ctx, f.Options); err != nil {
			return err
		}
		if fmt.Fprint(out, rotationText(talos, kubernetes)); !f.yes && !confirm(ctx, cmd.InOrStdin(), out) {
			return errNotConfirmed
		}
		if cluster, err = cluster.BeginRotation(ctx, talos, kubernetes, terminalOf(cmd)); err != nil {
			return err
		}
	}
	view := newStepsView(out)
	err = cluster.Rotate(ctx, f.Options, terminalOf(cmd), view)
	if view.close(); err == nil {
		fmt.Fprint(cmd.OutOrStdout(), resultText(cluster.File, applyOutput{}))
	}
	return err
}

func rotationText(talos, kubernetes bool) (text string) {
	if talos {
		text += "The Talos API would get a new CA. Every talosconfig but the one beside the file would stop working.\n"
	}
	if kubernetes {
		text += "Kubernetes would get a new CA. Every kubeconfig with a certificate but the one beside the file would stop working.\n" +
			"The control plane and the kubelets would restart three times, and kube-proxy and CoreDNS once.\n" +
			"Restart your own pods that call the Kubernetes API afterwards, as most read its CA only when they start.\n"
	}
	return text
}

type kubeconfigFlags struct {
	user, group, role, output string
	lifetime                  time.Duration
}

func (f *applyFlags) kubeconfigCommand() *cobra.Command {
	var k kubeconfigFlags
	cmd := &cobra.Command{
		Use: "kubeconfig", Short: "Issue a kubeconfig for one user, with a group and a lifetime",
		Long: `Issue a kubeconfig for one user, from the secrets of a cluster file. With --role, the
group also gets that ClusterRole.

A certificate cannot be revoked. To end its rights early, delete its group's bindings.`,
		Example: "  thole kubeconfig --user guest --group readers --role view --lifetime 8h -o guest.kubeconfig",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := k.check(); err != nil {
				return err
			}
			cluster, err := f.open(cmd)
			if err != nil {
				return err
			}
			return k.issue(cmd, cluster)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&k.user, "user", "", "the user's `NAME`, as the audit log shows it")
	flags.StringVar(&k.group, "group", "", "the user's `GROUP`")
	flags.StringVar(&k.role, "role", "", "give the group this `CLUSTERROLE`, such as view or edit")
	flags.DurationVar(&k.lifetime, "lifetime", 24*time.Hour, "how long the kubeconfig works")
	flags.StringVarP(&k.output, "output", "o", "-", "the new `FILE` to write, or - for standard output")
	return cmd
}

func (k kubeconfigFlags) check() error {
	switch {
	case k.user == "" || k.group == "":
		return errors.New("give --user and --group; an administrator's kubeconfig is beside the cluster file")
	case k.lifetime < time.Minute:
		return errors.New("--lifetime must be a minute or more")
	case k.role != "" && strings.HasPrefix(k.group, "system:"):
		return fmt.Errorf("%s is one of Kubernetes's own groups, and --role would apply to all its members; choose a group of your own", k.group)
	case k.output != "-" && files.Exists(k.output):
		return fmt.Errorf("%s exists; remove it, or name another file", k.output)
	default:
		return nil
	}
}

func (k kubeconfigFlags) issue(cmd *cobra.Command, cluster *apply.Cluster) error {
	text, err := cluster.Kubeconfig(k.user, []string{k.group}, k.lifetime, time.Now())
	if err != nil {
		return err
	}
	if k.role != "" {
		binding, err := cluster.Bind(cmd.Context(), k.group, k.role)
		if err != nil {
			return err
		}
		cmd.PrintErrf("The ClusterRoleBinding %s gives the group its role.\n", binding)
	}
	if k.output != "-" {
		return files.Write(k.output, text, files.Private)
	}
	_, err = cmd.OutOrStdout().Write(text)
	return err
}
