package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tholepin/thole/internal/agent"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/config/settings"
	"github.com/tholepin/thole/internal/doctor"
	"github.com/tholepin/thole/internal/install"
)

// installFlags are those of a command that installs the agent.
type installFlags struct {
	given        settings.Settings
	request      install.Request
	ignoreChecks bool
}

// addTo gives a command the agent's settings as flags, except the named ones.
func (f *installFlags) addTo(cmd *cobra.Command, except ...string) {
	f.request.Settings = f.given.Flags()
	f.request.Settings.VisitAll(func(flag *pflag.Flag) {
		if !slices.Contains(except, flag.Name) {
			cmd.Flags().AddFlag(flag)
		}
	})
	cmd.Flags().BoolVar(&f.ignoreChecks, "ignore-checks", false, "install although 'thole doctor' finds errors")
}

func (f *installFlags) anySetting() (given bool) {
	f.request.Settings.VisitAll(func(flag *pflag.Flag) { given = given || flag.Changed })
	return given
}

func (f *installFlags) run(cmd *cobra.Command) (err error) {
	if f.given.Bundle != "" {
		if f.given.Bundle, err = absoluteFile(f.given.Bundle); err != nil {
			return fmt.Errorf("--bundle: %w", err)
		}
	}
	f.request.Examine = func(model *config.Model, all settings.Settings) error {
		findings := doctor.Examine(cmd.Context(), doctor.Subject{Model: model, OpensFirewall: all.OpenFirewall})
		findings.Print(cmd.ErrOrStderr())
		if len(findings.Errors()) > 0 && !f.ignoreChecks {
			return errors.New("this host cannot be a node yet, and nothing was changed; fix the errors above, or use --ignore-checks")
		}
		return nil
	}
	return install.Install(cmd.Context(), agent.Offline{}, f.request, install.Reporter{Out: cmd.ErrOrStderr()})
}

func newInstallCommand() *cobra.Command {
	var f installFlags
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Make this host a node, with the agent as a systemd unit",
		Long: `Make this host a node: check it, store its machine config, write the agent's
settings to ` + settings.File + `, and start thole.service.

Give the config with --config, or let the node wait for one with
--maintenance-from. Run again, it changes only what differs, and restarts no pod.`,
		Example: "  sudo thole install --config worker.yaml --open-firewall",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	cmd.Flags().StringVar(&f.request.Config, "config", "", "machine config `FILE`; it is stored, and not needed afterwards")
	f.addTo(cmd, "config")
	return cmd
}

// absoluteFile returns the absolute path of a regular file, because the service runs in another folder.
func absoluteFile(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a file", path)
	}
	return filepath.Abs(path)
}

func newUninstallCommand() *cobra.Command {
	var yes, purge, force bool
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Take this host out of its cluster, and undo what Thole changed on it",
		Long: `Drain this node, leave etcd, stop every pod and service, and undo each change
that Thole recorded. It shows what it will do, and asks first.

It refuses if etcd would lose its quorum or its last member. It deletes nothing
behind a mount point or a link, and keeps etcd's data, the snapshots and the
machine config that decrypts them. The program itself stays.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := cmd.ErrOrStderr()
			removal, err := install.PlanRemoval(agent.Offline{})
			if errors.Is(err, install.ErrNotInstalled) {
				fmt.Fprintln(out, err)
				return nil
			} else if err != nil {
				return err
			}
			removal.Purge, removal.Force = purge, force
			removal.Describe(out)
			if !yes && !confirm(cmd.Context(), cmd.InOrStdin(), out) {
				return errors.New("nothing was removed; answer yes, or use --yes")
			}
			return removal.Run(cmd.Context(), install.Reporter{Out: out})
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&yes, "yes", "y", false, "do not ask")
	flags.BoolVar(&purge, "purge", false, "also delete etcd's data, its snapshots and the machine config")
	flags.BoolVar(&force, "force", false, "neither drain nor leave etcd: for a cluster's last control plane, or one that is gone")
	return cmd
}
