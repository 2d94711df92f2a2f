package hostsetup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// Sockets gives containerd's sockets the paths at which add-ons look for them, unless the host has
// another containerd. One that starts later replaces them by itself.
func Sockets(hostLedger *ledger.Ledger) reconcile.Controller {
	return sockets(hostLedger, map[string]string{paths.UsualContainerdSocket: paths.ContainerdSocket, paths.UsualNRISocket: paths.NRISocket})
}

func sockets(hostLedger *ledger.Ledger, sources map[string]string) reconcile.Controller {
	const name = "containerd-paths"
	notice := resources.Notices.ID(name)
	return reconcile.Controller{
		Name: name,
		// containerd makes new sockets at each start.
		Inputs:  resources.NodeAnd(resources.ServiceStatuses.ID(render.ContainerdService)),
		Outputs: []resources.Ref{notice},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			node := resources.Node(p)
			if node == nil {
				return hostLedger.Converge(name)
			}
			if other := node.Host.OtherRuntime; other != "" {
				notice.Put(p, resources.Notice{Message: fmt.Sprintf("containerd's usual sockets and /etc/containerd are left to %s; point add-ons at %s and %s",
					other, paths.ContainerdSocket, paths.NRISocket)})
				return hostLedger.Converge(name)
			}
			p.After(recheckPeriod)
			if err := errors.Join(provide(hostLedger, name, sources), checkSame(sources)); err != nil {
				notice.Put(p, resources.Notice{Message: strings.ReplaceAll(err.Error(), "\n", "; ")})
			}
			return nil
		},
	}
}

// checkSame names each path that has another file than its source.
func checkSame(sources map[string]string) error {
	var errs []error
	for _, path := range slices.Sorted(maps.Keys(sources)) {
		found, err1 := os.Stat(path)
		own, err2 := os.Stat(sources[path])
		if err1 == nil && err2 == nil && !os.SameFile(found, own) {
			errs = append(errs, fmt.Errorf("%s is another program's, so point add-ons at %s", path, sources[path]))
		}
	}
	return errors.Join(errs...)
}

// Plugins copies the CNI plugins that came with Thole to where Multus and other CNIs look for them.
// It replaces no plugin that is there.
func Plugins(hostLedger *ledger.Ledger) reconcile.Controller {
	const name = "cni-plugins"
	notice := resources.Notices.ID(name)
	return reconcile.Controller{
		Name:    name,
		Inputs:  resources.NodeAnd(),
		Outputs: []resources.Ref{notice},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			self, err := os.Executable()
			if err != nil || resources.Node(p) == nil {
				return errors.Join(err, hostLedger.Converge(name))
			}
			// containerd would prefer the copies to the originals, and fail to run them.
			if mountedNoExec(paths.CNIPlugins) {
				notice.Put(p, resources.Notice{Message: paths.CNIPlugins + " is mounted noexec, and so gets no plugins"})
				return hostLedger.Converge(name)
			}
			sources := map[string]string{}
			for _, plugin := range append([]string{"loopback"}, probe.CNIPluginNames...) {
				if source, err := filepath.EvalSymlinks(command.FindIn(plugin, command.ShippedDirs(self))); err == nil && filepath.IsAbs(source) {
					sources[filepath.Join(paths.CNIPlugins, plugin)] = source
				}
			}
			if err := provide(hostLedger, name, sources); err != nil {
				notice.Put(p, resources.Notice{Message: strings.ReplaceAll(err.Error(), "\n", "; ")})
			}
			return nil
		},
	}
}

// provide puts at each free path a copy of its source, if that exists. Callers make a Notice of the
// error, because the node itself does not need the copies.
func provide(hostLedger *ledger.Ledger, owner string, sources map[string]string) error {
	var (
		changes []ledger.Change
		errs    []error
	)
	for _, path := range slices.Sorted(maps.Keys(sources)) {
		if change, err := ledger.CopyIfFree(sources[path], path); err == nil {
			changes = append(changes, change)
		} else if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		} else {
			// The folder stays while containerd restarts, because pods may have mounted it.
			changes = append(changes, ledger.Change{Kind: ledger.Dir, Name: filepath.Dir(path)})
		}
	}
	return errors.Join(append(errs, hostLedger.Converge(owner, changes...))...)
}

// mountedNoExec judges a folder that is yet to be made by its nearest parent.
func mountedNoExec(dir string) bool {
	var system unix.Statfs_t
	for errors.Is(unix.Statfs(dir, &system), unix.ENOENT) {
		dir = filepath.Dir(dir)
	}
	return system.Flags&unix.ST_NOEXEC != 0
}
