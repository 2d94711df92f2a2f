package lifecycle

import (
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/resources"
)

// wipe removes what made the host a node. Unless it purges, it keeps the images, the logs, the
// volumes, etcd's snapshots, and etcd's data, which is set aside. The intent is removed last, so
// that an interrupted wipe is repeated.
func (n *Node) wipe(intent resources.Lifecycle, log *zap.Logger) error {
	if err := n.Etcd.Forget(); err != nil {
		return err
	}
	// Only log these failures: a file that cannot be removed must not keep the node from accepting
	// a new config.
	left := errors.Join(
		files.UnmountBelow(n.root+paths.KubeletData+"/pods"),
		files.UnmountBelow(n.root+paths.KubeletData+"/plugins"),
		files.Empty(n.root+paths.KubeletData),
		n.Host.UndoChanges(),
		files.Empty(n.root+paths.ControlPlane),
		files.RemoveTree(n.root+paths.KubeletConfig),
		files.RemoveTree(n.root+paths.EtcdSecrets),
		files.RemoveTree(n.root+paths.RuntimeConfig),
		files.RemoveTree(n.root+paths.Boot),
	)
	if intent.Purge {
		left = errors.Join(left, n.purge())
	}
	if left != nil {
		log.Error("the reset has left something behind", zap.Error(left))
		n.report(fmt.Errorf("remove the node's data: %w", left))
	} else if !intent.Purge {
		left = errDataKept
	}
	if !intent.KeepConfig {
		if err := errors.Join(n.Store.Clear(intentEntry.Files()...), resetEntry.Save(n.Store, true)); err != nil {
			return err
		}
		if n.AfterReset != nil {
			if err := n.AfterReset(left); err != nil {
				return err
			}
		}
	}
	return intentEntry.Remove(n.Store)
}

const resetEntry store.Entry[bool] = store.KeepOnResetPrefix + "was-reset"

// WasReset reports whether the node has ever been reset.
func (n *Node) WasReset() bool { return files.Exists(n.Store.Path(resetEntry.File())) }
