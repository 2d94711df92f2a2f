//go:build linux

package localcluster

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/pkg/localcluster/internal/bringup"
	"github.com/tholepin/thole/pkg/localcluster/internal/hostnet"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
	"github.com/tholepin/thole/pkg/localcluster/internal/sandbox"
)

// A save comes back in one of two ways. At its own addresses, the nodes boot from copies of their
// disks. At others, every certificate and etcd's membership would be wrong. So the nodes get their
// disks as after a reset, and are recovered through the API: each with its config, and etcd from its data.

// RestoreOptions say how [Cluster.Restore] waits.
type RestoreOptions struct {
	// Timeout is [DefaultTimeout] if zero.
	Timeout time.Duration
	// Progress, if set, is told of each step. Calls do not overlap.
	Progress func(Event)
}

// Restore replaces the cluster's nodes and all their data with those of a save, and waits as [Create]
// does. The cluster keeps its subnet, ports, mounts and registry. Its kubeconfig and talosconfig are
// issued anew. If a restore is cut off, run it again.
func (c *Cluster) Restore(ctx context.Context, name string, opts RestoreOptions) error {
	ctx, cancel := withTimeout(ctx, opts.Timeout)
	defer cancel()
	if err := c.restore(ctx, &progress{report: opts.Progress}, name, Limits{}); err != nil {
		return fmt.Errorf("restore cluster %q: %w", c.Name(), err)
	}
	return nil
}

// restored is what the nodes need once their disks are in place.
type restored struct {
	// configs has the config of each node that had one, by its name.
	configs map[string][]byte
	// moved is set if the nodes must be recovered. etcd is then the founder's database, if it had one.
	moved   bool
	founder string
	// foreign is set if the save is of another cluster.
	foreign bool
	etcd    *os.File
}

func (c *Cluster) restore(ctx context.Context, p *progress, name string, limits Limits) (err error) {
	var from restored
	defer func() { _ = from.etcd.Close() }()
	// The cluster runs on until the new disks are whole. The old ones then get this name.
	staged := filepath.Join(c.store.Dir(c.Name()), "other-nodes")
	var rec *inventory.Cluster
	err = c.withLock(ctx, func(current *inventory.Cluster) (err error) {
		if err := c.store.CheckNoMounts(c.Name()); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(staged)) }()
		next := *current
		if err := p.step("copy the save", func() error {
			return lockInner(ctx, c.store.Saves(), func(saves inventory.Store) error { return from.stage(ctx, saves, name, staged, &next, limits) })
		}); err != nil {
			return err
		}
		if err := checkSharedFiles(&next); err != nil {
			return err
		}
		old, _ := pick(current)
		if err := powerOffAll(ctx, old, true); err != nil {
			return err
		}
		if err := errors.Join(replaceDir(staged, c.store.NodeDir(c.Name(), "")), c.store.Save(&next)); err != nil {
			return err
		}
		if from.foreign {
			_ = os.Remove(c.store.WorkerConfig(c.Name()))
		}
		rec = &next
		return c.bootStopped(ctx, p, rec, nil)
	})
	if err != nil {
		return err
	}
	return c.resume(ctx, &waiter{progress: p, store: c.store, cluster: rec}, from)
}

// stage copies a save's disks into a folder, and gives the record the save's nodes.
func (r *restored) stage(ctx context.Context, saves inventory.Store, name, dir string, rec *inventory.Cluster, limits Limits) error {
	save, err := loadSave(saves, name)
	if err != nil {
		return err
	}
	was := &save.Cluster
	if rec.Nodes, err = moveNodes(was, rec.Network); err != nil {
		return err
	}
	r.configs, r.founder = map[string][]byte{}, save.Founder
	r.foreign = was.ID != rec.ID
	r.moved = was.Network.Subnet != rec.Network.Subnet || was.Registry != rec.Registry
	rec.Expect, rec.Network.IPv6 = was.Expect, was.Network.IPv6
	for i, node := range rec.Nodes {
		limits.applyTo(&rec.Nodes[i])
		config, err := readConfig(saves.NodeDir(name, node.Name))
		if err == nil && config != nil && r.moved {
			config, err = bringup.Relocate(config, node.ControlPlane, was, rec)
		}
		if err != nil {
			return fmt.Errorf("read the config of %s: %w", node.Name, err)
		}
		r.configs[node.Name] = config
	}
	if r.moved {
		// Once open, it outlasts a forget.
		if r.etcd, err = os.OpenInRoot(saves.NodeDir(name, save.Founder), path.Join(".", paths.EtcdData, "member/snap/db")); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}

	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o755)); err != nil {
		return err
	}
	return cloneDisks(ctx, rec.Nodes, func(node string) sandbox.Clone {
		return sandbox.Clone{From: saves.NodeDir(name, node), To: filepath.Join(dir, node), Skip: func(path string) bool { return r.moved && isIdentity(path) }}
	})
}

// moveNodes returns a saved cluster's nodes on another network. They keep their names, by which volumes are bound to them.
func moveNodes(saved *inventory.Cluster, to hostnet.Network) (nodes []inventory.Node, err error) {
	if from := saved.Network.Subnet; from.Bits() != to.Subnet.Bits() {
		return nil, fmt.Errorf("the save is of the subnet %s, and fits only one of that size, which %s is not", from, to.Subnet)
	}
	for _, node := range saved.Nodes {
		node.Address = hostnet.Move(node.Address, saved.Network.Subnet, to.Subnet)
		node.Link = to.PortOf(node.Address)
		nodes = append(nodes, node)
	}
	return nodes, nil
}

// isIdentity is true of what makes a disk that of a certain member at a certain address.
func isIdentity(name string) bool {
	if dir, file := path.Split(name); dir == paths.State+"/" {
		return !strings.HasPrefix(file, store.KeepOnResetPrefix)
	}
	return slices.Contains([]string{paths.EtcdData, paths.Snapshots, paths.ControlPlane, paths.EtcdSecrets, paths.KubeletConfig, paths.KubeletPKI}, name)
}

// readConfig returns the machine config on a node's disk, or nil if it has none.
func readConfig(disk string) ([]byte, error) {
	file, err := os.OpenInRoot(disk, path.Join(".", paths.State, "config.yaml"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

// resume takes restored nodes, which have booted, to a ready cluster.
func (c *Cluster) resume(ctx context.Context, w *waiter, from restored) (err error) {
	rec := w.cluster
	founder := rec.Nodes[max(slices.IndexFunc(rec.Nodes, func(node inventory.Node) bool { return node.Name == from.founder }), 0)]
	if config := from.configs[founder.Name]; config != nil {
		if w.talosconfig, err = bringup.Talosconfig(rec, config); err == nil {
			err = c.store.WriteCredentials(c.Name(), c.Talosconfig(), w.talosconfig)
		}
		if err != nil {
			return fmt.Errorf("issue the talosconfig: %w", err)
		}
	}
	if err := w.talosAPI(ctx); err != nil || w.talosconfig == nil {
		return err
	}
	if from.moved {
		if err := w.apply(ctx, func(node inventory.Node) []byte { return from.configs[node.Name] }); err != nil {
			return err
		}
	}
	if from.etcd != nil {
		if err := c.recoverEtcd(ctx, w, founder, from.etcd); err != nil {
			return err
		}
	}
	kubeconfig, err := w.kubeconfig(ctx, founder)
	if err == nil {
		err = c.store.WriteCredentials(c.Name(), c.Kubeconfig(), kubeconfig)
	}
	if err != nil || rec.Expect == nil {
		return err
	}
	return w.kubernetes(ctx, kubeconfig)
}

func (c *Cluster) recoverEtcd(ctx context.Context, w *waiter, founder inventory.Node, database *os.File) error {
	api, err := c.member(founder)
	if err != nil {
		return err
	}
	// A snapshot is the database, and then its hash.
	hash := sha256.New()
	size, err := io.Copy(hash, database)
	if err != nil {
		return fmt.Errorf("read etcd's database: %w", err)
	}
	return w.step("recover etcd", func() error {
		if _, err := api.AwaitConfigured(ctx, w.waiting); err != nil {
			return err
		}
		return api.Bootstrap(ctx, func(context.Context) (io.ReadCloser, error) {
			return io.NopCloser(io.MultiReader(io.NewSectionReader(database, 0, size), bytes.NewReader(hash.Sum(nil)))), nil
		}, w.waiting)
	})
}
