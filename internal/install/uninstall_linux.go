package install

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/etcddata"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/host/systemd"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/paths"
)

// ErrNotInstalled is returned for a host that has none of Thole's data.
var ErrNotInstalled = errors.New("this host is not a node, and has nothing to remove")

// Removal is a planned uninstall, which Run carries out.
type Removal struct {
	// Purge also removes etcd's data, its snapshots and the config.
	Purge bool
	// Force skips draining the node and leaving etcd.
	Force bool

	node         Node
	supervised   bool
	config       []byte
	controlPlane bool
	records      []ledger.Record
}

var ledgers = []ledger.Scope{ledger.Node, ledger.Firewall, ledger.Installation}

// PlanRemoval looks at the host, and changes nothing.
func PlanRemoval(node Node) (*Removal, error) {
	supervised, err := checkCaller(node)
	if err != nil {
		return nil, err
	}
	if !files.Exists(paths.State) && !files.Exists(paths.ContainerdRoot) && len(keptData()) == 0 {
		return nil, ErrNotInstalled
	}
	r := &Removal{node: node, supervised: supervised}
	if r.config, err = node.Config(); err != nil {
		return nil, err
	}
	// A config that no longer parses is treated as a control plane's, so that it is kept.
	loaded, _ := config.Load(r.config)
	r.controlPlane = r.config != nil && (loaded == nil || loaded.Model.ControlPlane != nil)
	return r, eachLedger(func(changes *ledger.Ledger) error {
		r.records = append(r.records, changes.Records()...)
		return nil
	})
}

func eachLedger(visit func(*ledger.Ledger) error) error {
	if !files.Exists(paths.State) {
		return nil
	}
	disk, err := store.Open(paths.State)
	if err != nil {
		return err
	}
	var errs []error
	for _, scope := range ledgers {
		changes, err := scope.Open(disk)
		if err == nil {
			err = visit(changes)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// keptData returns what only a purge removes.
func keptData() []string {
	return glob(fmt.Sprintf(paths.KeptConfig, "*"), paths.Snapshots, etcddata.Dir{Path: paths.EtcdData}.Discarded())
}

// Describe says what Run will do.
func (r *Removal) Describe(out io.Writer) {
	item := func(text string) { fmt.Fprintln(out, "  -", text) }
	fmt.Fprintln(out, "This will:")
	switch {
	case r.config == nil:
	case r.Force:
		item("stop every pod at once, and stay in etcd's list of members if this node is one")
	case r.controlPlane:
		item("drain this node, leave etcd unless that would cost its quorum, and stop every pod")
	default:
		item("drain this node, and stop every pod")
	}
	if r.config != nil {
		item("unmount the pods' volumes, and empty " + paths.KubeletData + "; nothing behind a mount point or a link is deleted")
	}
	item("stop the agent and its services, and remove their images, keys and state from " + paths.Data + " and " + paths.Run)
	for _, line := range summarize(r.records) {
		item(line)
	}
	switch dataAndConfig := "etcd's data, its snapshots and the machine config that decrypts them"; {
	case !r.controlPlane && len(keptData()) == 0:
	case r.Purge:
		item("DELETE " + dataAndConfig)
	default:
		item("keep " + dataAndConfig + "; --purge deletes them")
	}
}

// summarize returns a line for each kind of change.
func summarize(records []ledger.Record) []string {
	var titles []string
	names := map[string][]string{}
	for _, record := range records {
		title, name := "remove "+string(record.Kind), record.Name
		switch {
		case record.Kind == ledger.Setting:
			title, name = "restore kernel settings", strings.TrimPrefix(name, "/proc/sys/")
		case record.Before != nil || record.Appended != "":
			title = "restore " + string(record.Kind)
		case record.Kind == ledger.Dir || record.Kind == ledger.SharedTable:
			title += ", if empty"
		case record.Kind == ledger.FirewallRule:
			name = record.Opening.Tool + " " + record.Opening.Opening.String()
		}
		if names[title] == nil {
			titles = append(titles, title)
		}
		if !slices.Contains(names[title], name) {
			names[title] = append(names[title], name)
		}
	}
	slices.Sort(titles)
	for i, title := range titles {
		titles[i] = title + ": " + strings.Join(names[title], ", ")
	}
	return titles
}

// Run takes the node off the host. Once the node is reset it continues after errors,
// and returns them all.
func (r *Removal) Run(ctx context.Context, report Reporter) error {
	if err := r.resetNode(ctx, report); err != nil {
		return err
	}

	report.Step("undoing the changes to the host")
	var errs []error
	hasUnit := probe.Systemd() && files.Exists(unitFile)
	if hasUnit {
		errs = append(errs, unit.Disable())
	}
	undone := eachLedger((*ledger.Ledger).UndoAll)
	if errs = append(errs, undone, removeOwnDirs()); undone == nil {
		errs = append(errs, files.RemoveTree(paths.State))
	}
	if hasUnit {
		errs = append(errs, systemd.Reload())
	}
	if r.Purge {
		for _, path := range keptData() {
			errs = append(errs, files.RemoveTree(path))
		}
	}
	var stat syscall.Stat_t
	if syscall.Lstat(paths.EtcdData, &stat) == nil && hostspec.IsEtcdUser(int(stat.Uid)) {
		errs = append(errs, removeIfEmpty(paths.EtcdData))
	}
	errs = append(errs, removeIfEmpty(paths.Snapshots), removeIfEmpty(paths.Data))

	r.printSummary(report)
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("some things could not be removed; 'thole uninstall' tries them again:\n%w", err)
	}
	report.Step("Thole is uninstalled. Its logs stay in " + paths.Logs + ".")
	return nil
}

// resetNode stops the agent and resets the node. If the reset fails, other than by an
// interrupt, it starts the agent again.
func (r *Removal) resetNode(ctx context.Context, report Reporter) error {
	if r.supervised {
		if err := unit.Stop(); err != nil {
			return err
		}
	}
	kept, err := r.keepConfig()
	if err == nil {
		err = r.node.Reset(ctx, r.Force, report)
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return errors.New("interrupted, with the agent stopped; run 'thole uninstall' again to finish")
	case !r.Force:
		err = fmt.Errorf("%w\nThe node stays. To remove it without draining it or leaving etcd, use --force", err)
	}
	if still, _ := r.node.Config(); still != nil && kept != "" {
		err = errors.Join(err, files.Remove(kept))
	}
	if r.supervised {
		err = errors.Join(err, unit.Restart())
	}
	return err
}

// keepConfig copies a control plane's config to where the reset does not delete it,
// and returns the path of the copy if it is new.
func (r *Removal) keepConfig() (string, error) {
	if !r.controlPlane {
		return "", nil
	}
	// Read the config again: the API may have changed it while the user was asked to confirm.
	text, err := r.node.Config()
	path := fmt.Sprintf(paths.KeptConfig, fmt.Sprintf("%.4x", sha256.Sum256(text)))
	if text == nil || files.Exists(path) {
		return "", err
	}
	return path, files.Write(path, text, files.Private)
}

// removeOwnDirs removes Thole's folders by name, since the data folder may be a disk
// with other files on it.
func removeOwnDirs() error {
	errs := []error{files.UnmountBelow(paths.Run), files.UnmountBelow(paths.ContainerdRoot + "/tmpmounts")}
	for _, dir := range []string{paths.Run, paths.ContainerdRoot, paths.RuntimeConfig, paths.Programs, paths.Releases, paths.KubeletConfig, paths.ControlPlane, paths.EtcdSecrets} {
		errs = append(errs, files.RemoveTree(dir))
	}
	return errors.Join(errs...)
}

func removeIfEmpty(dir string) error {
	err := syscall.Rmdir(dir)
	if err == nil || slices.ContainsFunc([]error{fs.ErrNotExist, syscall.ENOTEMPTY, syscall.EBUSY, syscall.ENOTDIR}, func(harmless error) bool { return errors.Is(err, harmless) }) {
		return nil
	}
	return fmt.Errorf("remove %s: %w", dir, err)
}

func (r *Removal) printSummary(report Reporter) {
	rest := glob(paths.Data+"/*", paths.Run+"/*", paths.KubeletData+"/*")
	if kept := keptData(); len(kept) > 0 && !r.Purge {
		report.Step("Kept, for 'thole uninstall --purge' to delete:\n  " + strings.Join(kept, "\n  "))
		rest = slices.DeleteFunc(rest, func(path string) bool { return slices.Contains(kept, path) })
	}
	if len(rest) > 0 {
		report.Step("Left, as they contain a mount point, are not Thole's, or could not be removed:\n  " + strings.Join(rest, "\n  "))
	}
	if left := findLeftovers(); len(left) > 0 {
		report.Step("Thole did not make these, and has left them. If nothing else uses them, this removes them:")
		for _, leftover := range left {
			report.Step("  " + leftover)
		}
	}
	if r.config != nil {
		report.Step("If the cluster goes on, remove this node from it with 'kubectl delete node'.")
	}
	if r.controlPlane && r.Force {
		report.Step("Also take it out of etcd, with 'talosctl etcd remove-member' on another control plane.")
	}
}
