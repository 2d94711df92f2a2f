package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/tholepin/thole/internal/agent/controllers/etcd"
	"github.com/tholepin/thole/internal/agent/controllers/lifecycle"
	"github.com/tholepin/thole/internal/agent/controllers/machineconfig"
	"github.com/tholepin/thole/internal/config/settings"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/host/users"
	"github.com/tholepin/thole/internal/install"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/resources"
)

// Offline does a stopped agent's work inside the install and uninstall commands. They therefore
// need no API credentials, and work even if the agent cannot start.
type Offline struct{}

// existingStore opens the state store, or returns nil if no agent has run on this host.
func existingStore() (*store.Store, error) {
	if !files.Exists(paths.State) {
		return nil, nil
	}
	return store.Open(paths.State)
}

func lastOptions(disk *store.Store) (Options, error) {
	var options Options
	options.Flags()
	if disk == nil {
		return options, nil
	}
	last, err := optionsEntry.Load(disk)
	if last != nil {
		options = *last
	}
	return options, err
}

// Running reports whether an agent runs.
func (Offline) Running() bool {
	_, running := lockHolder()
	return running
}

// Config returns the stored machine config, or nil.
func (Offline) Config() ([]byte, error) {
	disk, err := existingStore()
	if disk == nil {
		return nil, err
	}
	return machineconfig.Stored(disk)
}

// Imported reports whether a config is the one that was last given as a file.
func (Offline) Imported(text []byte) (bool, error) {
	disk, err := existingStore()
	if disk == nil {
		return false, err
	}
	return machineconfig.Imported(disk, text)
}

// Configure checks and stores a machine config, and returns its warnings.
func (Offline) Configure(ctx context.Context, text []byte, given settings.Settings) ([]string, error) {
	lock, err := lockHost()
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	n, err := open(ctx, Options{Settings: given}, false)
	if err != nil {
		return nil, err
	}
	defer n.runtime.Close()
	return n.config.ImportText(ctx, text)
}

// Reset resets the node and stops its services. With force it neither drains the node nor leaves
// etcd, and continues even if the reset fails.
func (Offline) Reset(ctx context.Context, force bool, report install.Reporter) error {
	lock, err := lockHost()
	if err != nil {
		return err
	}
	defer lock.Close()
	disk, err := store.Open(paths.State)
	if err != nil {
		return err
	}
	hostLedger, err := ledger.Open(disk)
	if err != nil {
		return err
	}
	config, err := machineconfig.Stored(disk)
	if err != nil {
		return err
	}
	nodeLifecycle := &lifecycle.Node{Store: disk, Host: lifecycle.LocalHost(hostLedger), OnError: report.Warn}
	// On a host that has no config, the kubelet's folder may be someone else's.
	isNode := config != nil || nodeLifecycle.Resetting()

	if config != nil {
		switch err := reset(ctx, nodeLifecycle, !force, report); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil && !force:
			return err
		case err != nil:
			report.Warn(err)
		}
	}
	if err := lifecycle.Halt(); err != nil {
		report.Warn(err)
	}
	if !isNode {
		return nil
	}
	// Reopen the ledger, because the controllers changed it during the reset.
	if hostLedger, err = ledger.Open(disk); err != nil {
		return err
	}
	owners, err := users.Migrate()
	if err != nil {
		report.Warn(err)
	}
	nodeLifecycle.Host, nodeLifecycle.Etcd = lifecycle.LocalHost(hostLedger), etcd.NewMembership(disk, owners.Etcd)
	return nodeLifecycle.Wipe()
}

// reset runs the controllers until they have reset the node.
func reset(ctx context.Context, nodeLifecycle *lifecycle.Node, graceful bool, report install.Reporter) error {
	options, err := lastOptions(nodeLifecycle.Store)
	if err := errors.Join(err, nodeLifecycle.CancelPending()); err != nil {
		return err
	}
	options.Bundle, options.MaintenanceFrom, options.MetricsListen = "", nil, ""
	// The user's shell may set a proxy that the node is not configured to use.
	for _, name := range []string{"http_proxy", "https_proxy"} {
		if err := errors.Join(os.Unsetenv(name), os.Unsetenv(strings.ToUpper(name))); err != nil {
			return err
		}
	}
	n, err := open(ctx, options, false)
	if err != nil {
		return err
	}
	defer n.runtime.Close()
	if resources.Model.Get(resources.View{Source: n.state}) == nil {
		return nil
	}
	n.lifecycle.OnError = report.Warn

	ctx, cancel := context.WithCancel(ctx)
	refusal := make(chan error, 1)
	go func() {
		defer cancel()
		refusal <- n.lifecycle.ResetAndWait(ctx, graceful, report.Step)
	}()
	ended := n.run(ctx)
	cancel()
	err = <-refusal
	if unsafe, is := errors.AsType[lifecycle.UnsafeResetError](err); is {
		return fmt.Errorf("leave etcd: %w", unsafe.Cause)
	}
	if errors.Is(ended, ErrRestart) {
		return nil
	}
	return errors.Join(ended, err)
}
