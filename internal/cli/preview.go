package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/internal/bundle"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/config/settings"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/render/preview"
)

// previewFlags are the flags that validate, render and diff share.
type previewFlags struct {
	patches, addresses []string
	hostname           string
	// bundle is the file of the node's bundle, and contents is nil unless that has been read.
	bundle   string
	contents bundle.Contents
	// kept, if set, is the config whose default images the node keeps.
	kept *config.Config
	// inputs has each file that has been read, because a pipe can be read only once.
	inputs map[string][]byte
}

func previewCommands() []*cobra.Command {
	var flags previewFlags
	commands := []*cobra.Command{
		{
			Use: "validate FILE...", Short: "Check machine configs", Args: cobra.MinimumNArgs(1),
			Long: "Check machine configs as a node would. Findings go to standard error; a refusal in any file makes the exit status 1. Patches apply to each file.",
			RunE: flags.validate,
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
		cmd.Long = cmp.Or(cmd.Long, cmd.Short+".") + "\n\nA config may also be what 'talosctl get mc -o yaml' prints, and - is standard input."
		cmd.Flags().StringArrayVarP(&flags.patches, "config-patch", "p", nil, "a `PATCH` to apply first, inline or as @file; repeatable")
		cmd.Flags().StringVar(&flags.hostname, "hostname", "node", "the host's `NAME`")
		cmd.Flags().StringSliceVar(&flags.addresses, "node-ip", nil, "an `ADDRESS` of the host; repeatable")
		cmd.Flags().StringVar(&flags.bundle, "bundle", "", "the node's bundle `FILE` (default: the one in "+settings.File+", if any)")
		cmd.PreRunE = flags.readBundle
	}
	return commands
}

func (f *previewFlags) readBundle(cmd *cobra.Command, _ []string) (err error) {
	if !cmd.Flags().Changed("bundle") {
		// This machine need not be a node, and a node may delete its bundle.
		var agent settings.Settings
		_ = settings.Load(agent.Flags())
		f.contents, _ = bundle.ReadContents(agent.Bundle)
	} else if f.bundle != "" {
		f.contents, err = bundle.ReadContents(f.bundle)
	}
	return err
}

// setDefaults chooses the images that a config does not name, as a node would.
func (f *previewFlags) setDefaults(cfg *config.Config) {
	if f.kept != nil {
		cfg.KeepDefaults(f.kept.Defaults())
	} else {
		cfg.ChooseDefaults(f.contents.Defaults())
	}
}

func (f *previewFlags) validate(cmd *cobra.Command, files []string) error {
	if len(files) == 1 {
		_, _, err := f.load(cmd, files[0], f.patches, true)
		return err
	}
	// A bad flag is reported once, not for each file.
	if _, err := f.host(); err != nil {
		return err
	}
	if _, err := f.readPatches(cmd, f.patches); err != nil {
		return err
	}
	failed := 0
	for _, file := range files {
		read, err := f.readFirstConfig(cmd, file, f.patches)
		if err == nil {
			read.prefix = file + ": "
			err = read.report(cmd, true)
		}
		if err != nil {
			failed++
			cmd.PrintErrln("thole:", err)
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d files did not pass", failed, len(files))
	}
	return nil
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
	f.kept = before.config
	after, err := f.read(cmd, args[len(args)-1], f.patches)
	if err != nil {
		return err
	}
	after.findings = after.findings.WithoutRepeats(before.config)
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

	// Files do not say whether the node has joined its cluster. Assume so, as more can go wrong then.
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
	read, err := f.readFirstConfig(cmd, file, patches)
	if err != nil {
		return render.Node{}, nil, err
	}
	return read.node, read.plan, read.report(cmd, warn)
}

// readFirstConfig is read with the checks of a node that has no config yet.
func (f *previewFlags) readFirstConfig(cmd *cobra.Command, file string, patches []string) (configFile, error) {
	read, err := f.read(cmd, file, patches)
	if read.plan != nil {
		render.CheckAddresses(nil, read.node, read.plan, nil, &read.findings)
	}
	return read, err
}

// configFile is a file that has been rendered. With a refusal it has only findings.
type configFile struct {
	name string
	// prefix starts each warning, to name the file where there are several.
	prefix string
	// sameLines is true if the findings' line numbers are those of the file.
	sameLines bool
	config    *config.Config
	node      render.Node
	plan      *render.Plan
	findings  config.Findings
}

// host returns an ordinary server with the host name and addresses of the flags.
func (f *previewFlags) host() (render.Host, error) {
	host := render.Host{Hostname: f.hostname, Systemd: true, CgroupV2: true, HugeTLB: true, AppArmor: true, CanLowerOOMScore: true}
	for _, text := range f.addresses {
		addr, err := netip.ParseAddr(text)
		if err != nil {
			return render.Host{}, fmt.Errorf("--node-ip: %q is not an IP address", text)
		}
		host.Addresses = append(host.Addresses, addr.Unmap())
	}
	return host, nil
}

// read patches a file and renders it for the host of the flags.
func (f *previewFlags) read(cmd *cobra.Command, file string, patches []string) (configFile, error) {
	host, err := f.host()
	if err != nil {
		return configFile{}, err
	}
	source, err := f.readPatched(cmd, file, patches)
	if err != nil {
		return configFile{}, err
	}
	read := configFile{name: file, sameLines: source.SameLines}
	if read.config, read.plan, read.findings = render.LoadWith(source.Text, host, f.setDefaults); read.config != nil {
		read.node = render.Node{Model: read.config.Model, Host: host}
		if f.contents != nil {
			f.contents.Check(read.config, nil, &read.findings)
		}
	}
	return read, nil
}

func (f *previewFlags) readPatched(cmd *cobra.Command, file string, given []string) (config.Source, error) {
	if file == "-" && slices.Contains(f.patches, "@-") {
		return config.Source{}, errors.New("standard input cannot be both a config and a patch; give one of them as a file")
	}
	data, err := f.readInput(cmd, file)
	if err != nil {
		return config.Source{}, err
	}
	source, err := config.Unwrap(data)
	if err != nil {
		return config.Source{}, fmt.Errorf("%s: %w", file, err)
	}
	patches, err := f.readPatches(cmd, given)
	if err != nil {
		return config.Source{}, err
	}
	for _, patch := range patches {
		text, err := config.Patch(source.Text, patch.text)
		if err != nil {
			return config.Source{}, fmt.Errorf("apply %s to %s: %w", patch.name, file, err)
		}
		if !bytes.Equal(text, source.Text) {
			source = config.Source{Text: text}
		}
	}
	return source, nil
}

type namedPatch struct {
	name string
	text []byte
}

// readPatches resolves the values of --config-patch, each inline or as @file.
func (f *previewFlags) readPatches(cmd *cobra.Command, given []string) ([]namedPatch, error) {
	var patches []namedPatch
	for i, value := range given {
		patch := namedPatch{name: fmt.Sprintf("patch %d", i+1), text: []byte(value)}
		if path, isFile := strings.CutPrefix(value, "@"); isFile {
			text, err := f.readInput(cmd, path)
			if err != nil {
				return nil, err
			}
			patch = namedPatch{name: path, text: text}
		}
		patches = append(patches, patch)
	}
	return patches, nil
}

// readInput reads a file, or standard input for "-". It stops just past the largest size
// that a config may have.
func (f *previewFlags) readInput(cmd *cobra.Command, file string) ([]byte, error) {
	if data, ok := f.inputs[file]; ok {
		return data, nil
	}
	input := cmd.InOrStdin()
	if file != "-" {
		opened, err := os.Open(file)
		if err != nil {
			return nil, err
		}
		defer opened.Close()
		input = opened
	}
	data, err := io.ReadAll(io.LimitReader(input, 2*config.MaxSize+1))
	if err != nil {
		return nil, err
	}
	if f.inputs == nil {
		f.inputs = map[string][]byte{}
	}
	f.inputs[file] = data
	return data, nil
}

// report prints the warnings if asked to, and returns the refusals.
func (c configFile) report(cmd *cobra.Command, warn bool) error {
	findings := c.findings
	if c.config != nil {
		findings = c.config.Locate(findings)
	}
	if !c.sameLines {
		findings = findings.WithoutLines()
	}
	if warn {
		rest, note := findings.SplitGenerated()
		for _, warning := range rest.Warnings() {
			cmd.PrintErrln("warning:", c.prefix+warning)
		}
		if note != "" {
			cmd.PrintErrln("note:", c.prefix+note)
		}
	}
	if err := findings.Err(); err != nil {
		return fmt.Errorf("%s: %w", c.name, err)
	}
	return nil
}
