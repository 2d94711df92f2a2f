package install

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/config/settings"
	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/paths"
)

// Request is what 'thole install' was asked for.
type Request struct {
	// Config is the file of a machine config, if one was given.
	Config string
	// Settings are the agent's flags. Those that were given go into its file.
	Settings *pflag.FlagSet
	// Examine checks a host that is not a node yet. The config may be nil.
	Examine func(*config.Model, settings.Settings) error
}

// installation is the state that Install brings the host to.
type installation struct {
	program string
	files   []ledger.Change
	// config is nil if the node has it already, or none was given.
	config   []byte
	settings settings.Settings
	// awaitsConfig is true if the node will start without a config, and wait for one over the API.
	awaitsConfig bool
}

// Install makes the host run the agent, from now on and after each boot.
func Install(ctx context.Context, node Node, request Request, report Reporter) error {
	if !probe.Systemd() {
		return withoutSystemd(request)
	}
	supervised, err := checkCaller(node)
	if err != nil {
		return err
	}
	wanted, err := request.plan(node, report)
	if err != nil {
		return err
	}
	if wanted.upToDate() {
		report.Step("Thole is installed and running; nothing was changed")
		return nil
	}

	if wanted.config != nil {
		if err := configure(ctx, node, wanted, supervised, report); err != nil {
			return fmt.Errorf("apply %s: %w", request.Config, err)
		}
	}
	if err := wanted.start(report); err != nil {
		return err
	}
	report.Step("Thole is installed; its status is: " + unit.Property("StatusText"))
	if wanted.awaitsConfig {
		report.Step("Give it a config with 'talosctl apply-config --insecure'. 'journalctl -u thole' has the value for --cert-fingerprint.")
	}
	return nil
}

func withoutSystemd(request Request) error {
	program, _ := os.Executable()
	words := []string{program, "agent"}
	if path, err := filepath.Abs(request.Config); err == nil && request.Config != "" {
		words = append(words, "--config="+path)
	}
	request.Settings.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			words = append(words, "--"+flag.Name+"="+flag.Value.String())
		}
	})
	return fmt.Errorf(`systemd does not run this host, so nothing was installed. Have your supervisor run, as root:

    %s

It must start the agent again when it ends, and signal only the agent's own
process, since containerd, etcd, the kubelet and KubePrism outlive it. It must not
give the agent mounts of its own. 'thole uninstall' works once the agent is stopped`, command.Line(words...))
}

// plan checks the request, and changes nothing.
func (r Request) plan(node Node, report Reporter) (wanted installation, err error) {
	stored, err := node.Config()
	if err != nil {
		return wanted, err
	}
	if err := wanted.planFiles(r.Settings); err != nil {
		return wanted, err
	}
	var model *config.Model
	if r.Config != "" {
		if wanted.settings.Config != "" {
			return wanted, fmt.Errorf("%s names a config already; change that file, or take the setting out", settings.File)
		}
		if wanted.config, model, err = readConfig(r.Config); err != nil {
			return wanted, err
		}
		// Do not apply the same file twice: that would undo the changes made through the API since.
		if same, err := node.Imported(wanted.config); err != nil {
			return wanted, err
		} else if same && stored != nil {
			wanted.config = nil
		}
	}
	if stored != nil {
		return wanted, nil
	}

	registered, err := node.Registered()
	if err != nil {
		return wanted, err
	}
	wanted.awaitsConfig = model == nil && wanted.settings.Config == "" && !registered
	if wanted.awaitsConfig && len(wanted.settings.MaintenanceFrom) == 0 {
		return wanted, errors.New("this host has no machine config; give one with --config FILE, or take one over the network with --maintenance-from CIDR")
	}
	if unsafe := writableByOthers(wanted.program); unsafe != "" {
		report.Warn(fmt.Errorf("whoever can change %s will be root on this host; install Thole in /usr/local, or from its package", unsafe))
	}
	if model != nil && hasProxy(os.Getenv) && !hasProxy(func(name string) string { return model.Env[name] }) {
		report.Warn(errors.New("the node does not inherit this shell's proxy; if it needs one, set https_proxy and no_proxy in the config's machine.env"))
	}
	return wanted, r.Examine(model, wanted.settings)
}

func (i *installation) planFiles(given *pflag.FlagSet) (err error) {
	if i.program, err = os.Executable(); err != nil {
		return err
	}
	service, err := renderUnit(i.program)
	if err != nil {
		return err
	}
	text, err := settings.Read()
	if err != nil {
		return err
	}
	if text, err = settings.Merge(text, given); err != nil {
		return err
	}
	if err := errors.Join(settings.Fill(i.settings.Flags(), text), i.settings.Check()); err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if info, err := os.Stat(settings.File); err == nil {
		mode = info.Mode()
	}
	i.files = []ledger.Change{
		{Kind: ledger.File, Name: settings.File, Content: text, Mode: mode},
		{Kind: ledger.File, Name: unitFile, Content: service, Mode: 0o644},
	}
	return nil
}

func readConfig(path string) ([]byte, *config.Model, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, fmt.Errorf("read the machine config: %w", err)
	}
	loaded, findings := config.Load(text)
	if err := findings.Err(); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, loaded.Model, nil
}

// writableByOthers returns the file or folder through which a user other than root
// could replace a program, or "".
func writableByOthers(program string) string {
	for path := program; path != "/"; path = filepath.Dir(path) {
		var stat syscall.Stat_t
		if syscall.Stat(path, &stat) == nil && (stat.Uid != 0 || stat.Mode&0o002 != 0) {
			return path
		}
	}
	return ""
}

func hasProxy(lookup func(string) string) bool {
	return lookup("https_proxy")+lookup("HTTPS_PROXY") != ""
}

// upToDate reports whether the enabled unit already runs this same binary with these
// files, and there is no config to store.
func (i installation) upToDate() bool {
	for _, file := range i.files {
		if text, _ := os.ReadFile(file.Name); !bytes.Equal(text, file.Content) {
			return false
		}
	}
	running, err1 := os.Stat("/proc/" + unit.Property("MainPID") + "/exe")
	own, err2 := os.Stat(i.program)
	return i.config == nil && err1 == nil && err2 == nil && os.SameFile(running, own) && unit.Property("UnitFileState") == "enabled"
}

// configure stops the agent and stores a machine config. If the config is refused, it
// leaves the host as it was.
func configure(ctx context.Context, node Node, wanted installation, supervised bool, report Reporter) error {
	fresh := !files.Exists(paths.State)
	if supervised {
		if err := unit.Stop(); err != nil {
			return err
		}
	}
	warnings, err := node.Configure(ctx, wanted.config, wanted.settings)
	for _, warning := range warnings {
		report.Warn(errors.New(warning))
	}
	switch {
	case err == nil:
		report.Step("stored the machine config")
		return nil
	case supervised:
		return errors.Join(err, unit.Restart())
	case fresh:
		return errors.Join(err, removeOwnDirs(), files.RemoveTree(paths.State), removeIfEmpty(paths.Data))
	default:
		return err
	}
}

func (i installation) start(report Reporter) error {
	// The modes of new folders must not depend on the caller's umask.
	syscall.Umask(0o022)
	disk, err := store.Open(paths.State)
	if err != nil {
		return err
	}
	changes, err := ledger.Installation.Open(disk)
	if err != nil {
		return err
	}
	if err := changes.Converge("install", i.files...); err != nil {
		return err
	}
	report.Step(fmt.Sprintf("wrote %s and %s; starting %s", settings.File, unitFile, unit))
	if err := unit.Enable(); err != nil {
		return err
	}
	if err := unit.Restart(); err != nil {
		log, _ := command.Run("journalctl", "--unit="+string(unit), "--lines=10", "--output=cat", "--no-pager")
		return fmt.Errorf("the agent did not start: %w\n  %s", err, strings.ReplaceAll(log, "\n", "\n  "))
	}
	return nil
}
