// Package agent wires together the controllers and the API server of a node. It also acts for a
// stopped agent, when Thole is installed or uninstalled.
//
// The agent can be killed at any instant. It loads the disk and the host's facts before any
// controller runs, so that no controller mistakes "not loaded yet" for "removed". When it exits,
// pods and services keep running, unless the whole host is shutting down.
package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/controller/runtime"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/agent/api"
	"github.com/tholepin/thole/internal/agent/controllers/change"
	"github.com/tholepin/thole/internal/agent/controllers/checkup"
	"github.com/tholepin/thole/internal/agent/controllers/controlplane"
	"github.com/tholepin/thole/internal/agent/controllers/credentials"
	"github.com/tholepin/thole/internal/agent/controllers/etcd"
	"github.com/tholepin/thole/internal/agent/controllers/facts"
	"github.com/tholepin/thole/internal/agent/controllers/hostsetup"
	"github.com/tholepin/thole/internal/agent/controllers/kubelet"
	"github.com/tholepin/thole/internal/agent/controllers/lifecycle"
	"github.com/tholepin/thole/internal/agent/controllers/machineconfig"
	"github.com/tholepin/thole/internal/agent/controllers/manifests"
	"github.com/tholepin/thole/internal/agent/controllers/pool"
	"github.com/tholepin/thole/internal/agent/controllers/selfupgrade"
	"github.com/tholepin/thole/internal/agent/controllers/staticpods"
	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/config/settings"
	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/images"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/host/systemd"
	"github.com/tholepin/thole/internal/host/users"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/resources"
)

// Options are Thole's own settings, which are never part of a machine config.
type Options struct {
	settings.Settings
	// SharedKernel is set for a node of a local cluster, which shares the kernel of the machine
	// that it runs on.
	SharedKernel bool
}

// optionsEntry stores the running agent's options, so that an uninstall can use the same ones.
const optionsEntry store.Entry[Options] = store.KeepOnResetPrefix + "options"

// ErrRestart asks the caller of Run to execute the program that Launch has returned.
var ErrRestart = errors.New("the agent must start over")

// Run runs the node until the context ends.
func Run(ctx context.Context, options Options) error {
	restarts := onRestartSignal()
	lock, err := lockHost()
	if err != nil {
		return err
	}
	defer lock.Close()

	n, err := open(ctx, options, !options.SharedKernel)
	if err != nil {
		return err
	}
	n.restarts = restarts
	defer n.runtime.Close()
	if n.firewall, err = ledger.Firewall.Open(n.store); err != nil {
		return err
	}
	if err := optionsEntry.Save(n.store, options); err != nil {
		n.log.Warn("an uninstall may not know this agent's settings", zap.Error(err))
	}
	if err := n.importConfig(ctx); err != nil {
		return err
	}
	if err := n.run(ctx); err != nil {
		return err
	}
	if systemd.Stopping() {
		n.log.Info("the host is going down; stopping pods and services")
		return lifecycle.Halt()
	}
	n.log.Info("stopped; pods and services keep running")
	return nil
}

// run runs the API and the controllers.
func (n *node) run(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	n.lifecycle.Runtime, n.lifecycle.DropConfig, n.lifecycle.Restart = n.runtime, n.config.Drop, func() { cancel(ErrRestart) }
	n.releases.Restart = n.lifecycle.Restart
	go func() {
		select {
		case <-n.restarts:
			n.lifecycle.Restart()
		case <-ctx.Done():
		}
	}()

	if err := hostsetup.BeforeRuntime(n.ledger); err != nil {
		return err
	}
	var controllers *runtime.Runtime
	parts := api.Node{
		State: n.state, Runtime: n.runtime, Log: n.log, MaintenanceFrom: n.options.MaintenanceFrom, Tag: n.config.TalosTag,
		Apply: n.config.Apply, Etcd: n.etcd, Releases: n.releases, Begin: n.lifecycle.Begin,
		RefreshManifests: n.manifests.Refresh,
		Dependencies:     func() (*controller.DependencyGraph, error) { return controllers.GetDependencyGraph() },
	}
	if n.pool != nil {
		parts.Pool = n.pool
	}
	if n.api, err = api.New(ctx, parts); err != nil {
		return err
	}
	if controllers, err = reconcile.NewRuntime(n.state, n.log, append(n.controllers(), checkup.DamagedState(n.store))...); err != nil {
		return err
	}
	if err := controllers.Run(ctx); ctx.Err() == nil {
		return errors.Join(errors.New("the controllers have stopped"), err)
	}
	if errors.Is(context.Cause(ctx), ErrRestart) {
		return ErrRestart
	}
	return nil
}

const lockFile = paths.Run + "/agent.lock"

// lockHost creates Thole's folders, and takes the lock that allows one agent per host.
func lockHost() (*os.File, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("the agent must run as root")
	}
	if err := makeFolders(); err != nil {
		return nil, err
	}
	_ = unix.Rmdir(lockFile) // This does nothing unless a folder has taken the file's place.
	lock, err := os.OpenFile(lockFile, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	// Unlike flock, an fcntl lock is not inherited by a child, even between fork and exec.
	if err := unix.FcntlFlock(lock.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		return nil, errors.Join(errors.New("another agent is running on this host; stop it first"), lock.Close())
	}
	return lock, nil
}

func makeFolders() error {
	// Check the store's format first: state written by a newer release must stay untouched.
	if _, err := existingStore(); err != nil {
		return err
	}
	// Services inherit the umask, and some create files that pods must read.
	unix.Umask(0o022)
	for dir, mode := range map[string]os.FileMode{paths.Data: 0o711, paths.Run: 0o711, paths.Logs: 0o700, paths.ControlPlane: 0o700} {
		if err := files.MakeDir(dir, files.Access{Mode: mode}); err != nil {
			return fmt.Errorf("make folder: %w", err)
		}
	}
	return nil
}

// lockHolder returns the process ID of the agent, if one runs.
func lockHolder() (pid int, running bool) {
	file, err := os.Open(lockFile)
	if err != nil {
		return 0, false
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	running = unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
	return int(lock.Pid), running
}

// open loads everything that must be in place before a controller runs.
func open(ctx context.Context, options Options, logToConsole bool) (_ *node, err error) {
	n := &node{options: options, level: zap.NewAtomicLevel(), now: time.Now, nodes: kube.NewNodes()}
	if n.store, err = store.Open(paths.State); err != nil {
		return nil, err
	}
	if n.log, err = newLogger(n.level, !logToConsole); err != nil {
		return nil, err
	}
	n.log.Info("starting", zap.String("version", release.Version()))

	if n.ledger, err = ledger.Open(n.store); err != nil {
		return nil, err
	}
	if err := images.UseMountDir(paths.Run + "/mounts"); err != nil {
		n.log.Warn("an image is still mounted", zap.Error(err))
	}
	n.manifests = manifests.NewApplier(manifests.DefaultTiming)
	if n.users, err = users.Migrate(); err != nil {
		n.log.Error("the control plane may be unable to read its files", zap.Error(err))
	}
	n.etcd = etcd.NewMembership(n.store, n.users.Etcd)
	n.lifecycle = &lifecycle.Node{Store: n.store, Host: lifecycle.LocalHost(n.ledger), Cluster: lifecycle.Kubernetes{}, Etcd: n.etcd}
	n.lifecycle.PurgeMore = func() error { return pool.PurgeCNIFiles(n.store) }
	n.lifecycle.AfterReset = func(leftovers error) error { return pool.RecordReset(n.store, leftovers) }
	if err := n.lifecycle.Resume(n.log); err != nil {
		return nil, err
	}
	if n.podServer, err = staticpods.ChooseEndpoint(ctx, n.store); err != nil {
		return nil, err
	}
	if n.runtime, err = cri.New(paths.ContainerdSocket); err != nil {
		return nil, err
	}
	if err := controlplane.RestoreFromPods(ctx, n.store, n.runtime); err != nil {
		n.log.Warn("the control plane's pods may restart", zap.Error(err))
	}
	if n.state, err = resources.NewState(ctx, n.store.Resources()); err != nil {
		return nil, err
	}
	n.facts = facts.Source{
		Store: n.store, SharedKernel: options.SharedKernel, Users: n.users, PublicAddress: options.PublicAddress,
		LastName: func() string { return credentials.IssuedName(n.store) },
	}
	if n.pool, err = pool.Open(ctx, n.store, n.state); err != nil {
		return nil, err
	} else if n.pool != nil {
		n.facts.ProviderID = n.pool.ProviderID
	}
	program, err := os.Executable()
	n.releases = &selfupgrade.Upgrader{Dir: paths.Releases, Checks: change.NewChecks(resources.View{Source: n.state}, n.runtime), Unpack: selfupgrade.UnpackFromContainerd}
	if err := errors.Join(err, n.facts.Seed(ctx, n.state), n.lifecycle.Seed(ctx, n.state), n.releases.Seed(ctx, n.state, program)); err != nil {
		return nil, err
	}
	if n.config, err = machineconfig.Open(ctx, n.state, n.store, n.etcd.Conflict, kubelet.Conflict); err != nil {
		return nil, err
	}
	n.config.Versions = n.versions()
	for _, warning := range n.config.TalosWarnings() {
		n.log.Warn(warning)
	}
	return n, nil
}

// takesFirstConfig reports whether the API listens while the node has no config.
func (n *node) takesFirstConfig() bool { return len(n.options.MaintenanceFrom) > 0 || n.pool != nil }

func (n *node) importConfig(ctx context.Context) error {
	configured := resources.Model.Get(resources.View{Source: n.state}) != nil
	if n.options.Config == "" {
		if !configured && !n.takesFirstConfig() && !n.lifecycle.WasReset() {
			return errors.New("this node has no machine config; give one with --config FILE, or take one over the network with --maintenance-from CIDR")
		}
		return nil
	}

	warnings, err := n.config.Import(ctx, n.options.Config)
	for _, warning := range warnings {
		n.log.Warn(warning)
	}
	if err != nil && configured {
		n.log.Error("keeping the stored config", zap.Error(err))
		return nil
	}
	return err
}
