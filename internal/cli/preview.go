package cli

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/render/preview"
)

// previewFlags are what the commands that only read a config share.
type previewFlags struct {
	patches, addresses []string
	hostname           string
}

func previewCommands() []*cobra.Command {
	var flags previewFlags
	commands := []*cobra.Command{
		{
			Use: "validate FILE", Short: "Check a machine config", Args: cobra.ExactArgs(1),
			Long: "Check a machine config as a node would. Findings go to standard error; a refusal makes the exit status 1. FILE may be - for standard input.",
			RunE: func(cmd *cobra.Command, args []string) error {
				_, _, err := flags.load(cmd, args[0], flags.patches, true)
				return err
			},
		},
		{
			Use: "render FILE", Short: "Print everything that a node would run, with secrets masked", Args: cobra.ExactArgs(1),
			RunE: func(cmd *cobra.Command, args []string) error {
				_, plan, err := flags.load(cmd, args[0], flags.patches, true)
				if err == nil {
					_, err = io.WriteString(cmd.OutOrStdout(), preview.Render(plan))
				}
				return err
			},
		},
		{
			Use: "diff OLD [NEW]", Short: "Show what a new config would change on a node, and what would restart", Args: cobra.RangeArgs(1, 2),
			Long: "Show what a new config would change on a node, and what would restart. Patches apply to NEW, which is OLD if it is left out.",
			RunE: flags.diff,
		},
	}
	for _, cmd := range commands {
		cmd.Flags().StringArrayVarP(&flags.patches, "config-patch", "p", nil, "a `PATCH` to apply first, inline or as @file; repeatable")
		cmd.Flags().StringVar(&flags.hostname, "hostname", "node", "the host's `NAME`")
		cmd.Flags().StringSliceVar(&flags.addresses, "node-ip", nil, "an `ADDRESS` of the host; repeatable")
	}
	return commands
}

func (f *previewFlags) diff(cmd *cobra.Command, args []string) error {
	if len(args) == 1 && len(f.patches) == 0 {
		return errors.New("there is nothing to compare with; give a second config, or --config-patch")
	}
	before, err := f.read(cmd, args[0], nil)
	if err != nil {
		return err
	}
	if err := before.report(cmd, false); err != nil {
		return err
	}
	after, err := f.read(cmd, args[len(args)-1], f.patches)
	if err != nil {
		return err
	}
	if after.plan == nil {
		return after.report(cmd, true)
	}
	changes, err := preview.Compare(before.plan, after.plan)
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintln(cmd.OutOrStdout(), changes.Diff+changes.Summary()); err != nil {
		return err
	}

	// Files cannot tell whether the node has joined, and one that has is the case to warn of.
	step := render.Transition{Current: before.node, Next: after.node, Joined: true}
	if before.node.ControlPlane != nil {
		step.EtcdImage = before.node.ControlPlane.Etcd.Image
	}
	render.CheckAddresses(&before.node, after.node, after.plan, nil, &after.findings)
	step.Check(&after.findings)
	return after.report(cmd, true)
}

// load renders a file as a node's first config, and reports the findings.
func (f *previewFlags) load(cmd *cobra.Command, file string, patches []string, warn bool) (render.Node, *render.Plan, error) {
	read, err := f.read(cmd, file, patches)
	if err != nil {
		return render.Node{}, nil, err
	}
	if read.plan != nil {
		render.CheckAddresses(nil, read.node, read.plan, nil, &read.findings)
	}
	return read.node, read.plan, read.report(cmd, warn)
}

// configFile is a file that has been rendered. With a refusal it has only findings.
type configFile struct {
	name     string
	patched  bool
	config   *config.Config
	node     render.Node
	plan     *render.Plan
	findings config.Findings
}

// read renders a file for an ordinary server with the host name and addresses given.
func (f *previewFlags) read(cmd *cobra.Command, file string, patches []string) (configFile, error) {
	host := render.Host{Hostname: f.hostname, Systemd: true, CgroupV2: true, HugeTLB: true, AppArmor: true, CanLowerOOMScore: true}
	for _, text := range f.addresses {
		addr, err := netip.ParseAddr(text)
		if err != nil {
			return configFile{}, fmt.Errorf("--node-ip: %q is not an IP address", text)
		}
		host.Addresses = append(host.Addresses, addr.Unmap())
	}

	text, err := readPatched(cmd, file, patches)
	if err != nil {
		return configFile{}, err
	}
	read := configFile{name: file, patched: len(patches) > 0}
	if read.config, read.plan, read.findings = render.Load(text, host); read.config != nil {
		read.node = render.Node{Model: read.config.Model, Host: host}
	}
	return read, nil
}

func readPatched(cmd *cobra.Command, file string, patches []string) ([]byte, error) {
	text, err := readInput(cmd, file)
	if err != nil {
		return nil, err
	}
	for i, given := range patches {
		name, patch := fmt.Sprintf("patch %d", i+1), []byte(given)
		if path, isFile := strings.CutPrefix(given, "@"); isFile {
			name = path
			if patch, err = readInput(cmd, path); err != nil {
				return nil, err
			}
		}
		if text, err = config.Patch(text, patch); err != nil {
			return nil, fmt.Errorf("apply %s to %s: %w", name, file, err)
		}
	}
	return text, nil
}

// readInput stops soon after the largest size that a config may have.
func readInput(cmd *cobra.Command, file string) ([]byte, error) {
	input := cmd.InOrStdin()
	if file != "-" {
		opened, err := os.Open(file)
		if err != nil {
			return nil, err
		}
		defer opened.Close()
		input = opened
	}
	return io.ReadAll(io.LimitReader(input, 2*config.MaxSize+1))
}

// report prints the warnings if asked to, and returns the refusals.
func (c configFile) report(cmd *cobra.Command, warn bool) error {
	findings := c.findings
	if c.config != nil {
		findings = c.config.Locate(findings)
	}
	if c.patched {
		// The lines are those of the patched text, which nobody has.
		findings = findings.WithoutLines()
	}
	for _, warning := range findings.Warnings() {
		if warn {
			cmd.PrintErrln("warning:", warning)
		}
	}
	if err := findings.Err(); err != nil {
		return fmt.Errorf("%s: %w", c.name, err)
	}
	return nil
}
