package agent

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/agent/controllers/lifecycle"
	"github.com/tholepin/thole/internal/agent/controllers/machineconfig"
	"github.com/tholepin/thole/internal/agent/controllers/pool"
	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/doctor"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/pki"
)

// restartSignal makes the agent start over, and so read the host's registration again.
const restartSignal = unix.SIGUSR1

// onRestartSignal catches the signal from now on. One that comes before the controllers run is kept for then.
func onRestartSignal() <-chan os.Signal {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, restartSignal)
	return signals
}

func (n *node) poolControllers() []reconcile.Controller {
	if n.pool == nil {
		return nil
	}
	return []reconcile.Controller{n.pool.Controller(doctor.Subject{SharedKernel: n.options.SharedKernel, OpensFirewall: n.options.OpenFirewall}, lifecycle.CheckNoClusterData)}
}

// Registered reports whether the host is registered for a Cluster API pool.
func (Offline) Registered() (bool, error) {
	disk, err := existingStore()
	if disk == nil {
		return false, err
	}
	identity, err := pool.Stored.Load(disk)
	return identity != nil, err
}

// Registration is what a pool needs to use a host. The certificates are in PEM.
type Registration struct {
	HostCertificate []byte
	// Client is the pool's certificate, followed by its key.
	Client []byte
}

// Register gives the host a new credential for a pool, and calls start to have an agent run. It
// then calls use. If either fails, the host is left with the credential that it had.
func (o Offline) Register(ctx context.Context, start func() error, use func(context.Context, Registration) error) error {
	disk, err := o.storeAsRoot()
	if err != nil {
		return err
	}
	earlier, err := pool.Stored.Load(disk)
	if err == nil && earlier == nil {
		err = checkUnused(disk)
	}
	if err != nil {
		return err
	}
	identity, client, err := pool.NewIdentity(earlier, time.Now())
	if err != nil {
		return err
	}
	if err = errors.Join(pool.Stored.Save(disk, identity), o.restart()); err == nil {
		err = start()
	}
	if err == nil {
		err = use(ctx, Registration{HostCertificate: pki.Split([]byte(identity.Own)).Crt, Client: client})
	}
	switch {
	case err == nil:
		return nil
	case earlier == nil:
		return errors.Join(err, pool.Stored.Remove(disk), o.restart())
	default:
		return errors.Join(err, pool.Stored.Save(disk, *earlier), o.restart())
	}
}

// checkUnused refuses a host with data that its first release would delete.
func checkUnused(disk *store.Store) error {
	if config, err := machineconfig.Stored(disk); err != nil {
		return err
	} else if config != nil {
		return errors.New("this host is a node of a cluster; take it out with 'talosctl reset' first")
	}
	return lifecycle.CheckNoClusterData()
}

// Unregister makes a free host forget its pool.
func (o Offline) Unregister() error {
	if registered, err := o.Registered(); !registered {
		return errors.Join(errors.New("this host is registered for no pool"), err)
	}
	disk, err := o.storeAsRoot()
	if err != nil {
		return err
	}
	if claimed, err := pool.Claimed(disk); err != nil {
		return err
	} else if claimed {
		return errors.New("a machine has this host; delete that Machine first, or use 'thole uninstall'")
	}
	return errors.Join(pool.Stored.Remove(disk), o.restart())
}

func (Offline) storeAsRoot() (*store.Store, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("this needs root; run it with sudo")
	}
	if err := makeFolders(); err != nil {
		return nil, err
	}
	return store.Open(paths.State)
}

// restart makes the agent start over, if one runs.
func (Offline) restart() error {
	pid, running := lockHolder()
	if !running {
		return nil
	}
	// The kernel gives 0 for a process that this one cannot see, and that would signal the whole group.
	if pid <= 0 {
		return errors.New("the agent runs in another PID namespace; run this command there")
	}
	return unix.Kill(pid, restartSignal)
}
