//go:build linux

package localcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
	"github.com/tholepin/thole/pkg/localcluster/internal/sandbox"
)

var (
	// ErrNoSave says that there is no such saved cluster.
	ErrNoSave = errors.New("no such save")
	// ErrSaveExists says that a saved cluster already has the name.
	ErrSaveExists = errors.New("a save has that name")
)

// SaveOptions say how [Cluster.Save] saves.
type SaveOptions struct {
	// Replace allows a save of the same name, which stays whole until the new one is.
	Replace bool
}

// Saved describes a saved cluster.
type Saved struct {
	Name string
	// Cluster is the name of the cluster that was saved.
	Cluster string
	Time    time.Time
	Nodes   int
}

// Save keeps the cluster's whole state under a name, for [Cluster.Restore] and [Options.From]. Running
// nodes are paused meanwhile, so the save is as after a power cut of all at one instant. Logs, the
// registry's images and the host's mounted folders are no part of it.
func (c *Cluster) Save(ctx context.Context, name string, opts SaveOptions) error {
	err := checkSaveName(name)
	if err == nil {
		err = c.withLock(ctx, func(rec *inventory.Cluster) error {
			return lockInner(ctx, c.store.Saves(), func(saves inventory.Store) error {
				// After an exchange, it has the save that was replaced.
				return errors.Join(c.save(ctx, rec, saves, name, opts), os.RemoveAll(saves.Dir(inventory.Unfinished)))
			})
		})
	}
	if err != nil {
		return fmt.Errorf("save cluster %q as %q: %w", c.Name(), name, err)
	}
	return nil
}

func (c *Cluster) save(ctx context.Context, rec *inventory.Cluster, saves inventory.Store, name string, opts SaveOptions) error {
	if files.Exists(saves.Dir(name)) && !opts.Replace {
		return ErrSaveExists
	}
	running := slices.DeleteFunc(slices.Clone(rec.Nodes), func(node inventory.Node) bool { return !node.Init.Running() })
	founder := rec.Nodes[0]
	if at := slices.IndexFunc(running, func(node inventory.Node) bool { return node.ControlPlane && !node.Isolated }); at >= 0 {
		founder = running[at]
		c.flushEtcd(ctx, founder)
	}
	save := &inventory.Save{Time: time.Now(), Cluster: *rec, Founder: founder.Name}
	save.Cluster.Server, save.Cluster.Nodes = inventory.Server{}, nil
	for _, node := range rec.Nodes {
		node.ForgetBoot()
		node.Isolated = false
		save.Cluster.Nodes = append(save.Cluster.Nodes, node)
	}
	if err := saves.WriteSave(save); err != nil {
		return err
	}

	like := latestSaveOf(saves, rec)
	err := whileFrozen(ctx, running, func() error {
		return cloneDisks(ctx, rec.Nodes, func(node string) sandbox.Clone {
			clone := sandbox.Clone{From: c.store.NodeDir(rec.Name, node), To: saves.NodeDir(inventory.Unfinished, node), Skip: isLogOrScratch}
			if like != nil {
				clone.Like = saves.NodeDir(like.Name, node)
			}
			return clone
		})
	})
	if err != nil {
		return err
	}
	return publishDir(saves.Dir(inventory.Unfinished), saves.Dir(name))
}

// flushEtcd has etcd write to its database what so far is only in its log, as it does for a snapshot.
// A cluster at other addresses starts from the database alone. Without this, or if it fails, that
// cluster lacks the last tenth of a second.
func (c *Cluster) flushEtcd(ctx context.Context, node inventory.Node) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if api, err := c.member(node); err == nil {
		_ = api.Snapshot(ctx, io.Discard)
	}
}

// isLogOrScratch is true of logs, and of what overlayfs keeps for one mount.
func isLogOrScratch(path string) bool {
	return path == "/work" || strings.HasPrefix(path, "/var/log/")
}

// latestSaveOf returns the newest save with nodes of the same names, or nil.
func latestSaveOf(saves inventory.Store, rec *inventory.Cluster) (latest *inventory.Save) {
	all, _ := saves.ListSaves() // Without one, the new save only takes more space.
	for _, save := range all {
		if len(save.Cluster.Nodes) > 0 && save.Cluster.Nodes[0].Name == rec.Nodes[0].Name && (latest == nil || save.Time.After(latest.Time)) {
			latest = save
		}
	}
	return latest
}

func whileFrozen(ctx context.Context, nodes []inventory.Node, f func() error) (err error) {
	for _, node := range nodes {
		thaw, problem := node.Cgroups.Freeze(ctx)
		if problem != nil {
			return fmt.Errorf("pause %s: %w", node.Name, problem)
		}
		defer func() { err = errors.Join(err, thaw()) }()
	}
	return f()
}

// cloneDisks copies the disks of the nodes that have ever booted.
func cloneDisks(ctx context.Context, nodes []inventory.Node, plan func(node string) sandbox.Clone) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, node := range nodes {
		if clone := plan(node.Name); files.Exists(clone.From) {
			group.Go(func() error {
				if err := clone.Run(ctx); err != nil {
					return fmt.Errorf("copy the disk of %s: %w", node.Name, err)
				}
				return nil
			})
		}
	}
	return group.Wait()
}

// publishDir gives a folder its name once all of it is on the disk.
func publishDir(from, to string) error {
	dir, err := os.Open(from)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Syncfs(int(dir.Fd())); err != nil {
		return fmt.Errorf("write %s to the disk: %w", from, err)
	}
	return replaceDir(from, to)
}

// replaceDir renames a folder in one step. What had that name gets the old one.
func replaceDir(from, to string) error {
	if !files.Exists(to) {
		return files.Rename(from, to)
	}
	if err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_EXCHANGE); err != nil {
		return fmt.Errorf("replace %s: %w", to, err)
	}
	return nil
}

// Saves returns every saved cluster, in order of name. It needs no root.
func Saves() (all []Saved, err error) {
	store, err := openStore()
	if err != nil {
		return nil, err
	}
	saves, err := store.Saves().ListSaves()
	for _, save := range saves {
		all = append(all, Saved{Name: save.Name, Cluster: save.Cluster.Name, Time: save.Time, Nodes: len(save.Cluster.Nodes)})
	}
	return all, err
}

// Forget deletes a saved cluster, or returns [ErrNoSave]. Clusters that were made from it stay whole.
func Forget(ctx context.Context, name string) error {
	err := checkSaveName(name)
	if err == nil {
		err = withInner(ctx, inventory.Store.Saves, func(saves inventory.Store) error { return saves.Discard(name) })
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = ErrNoSave
	}
	if err != nil {
		return fmt.Errorf("forget %q: %w", name, err)
	}
	return nil
}

func loadSave(saves inventory.Store, name string) (*inventory.Save, error) {
	if err := checkSaveName(name); err != nil {
		return nil, err
	}
	save, err := saves.LoadSave(name)
	if errors.Is(err, fs.ErrNotExist) {
		err = ErrNoSave
	}
	if err == nil && len(save.Cluster.Nodes) == 0 {
		err = errors.New("its record lists no node")
	}
	if err != nil {
		return nil, fmt.Errorf("read the save %q: %w", name, err)
	}
	return save, nil
}

func checkSaveName(name string) error {
	// The folder of the saves would pass for a cluster's.
	if name == inventory.RecordFile {
		return fmt.Errorf("a save cannot be named %s", name)
	}
	if !savePattern.MatchString(name) {
		return fmt.Errorf("a save's name has up to 64 letters, digits, dots, hyphens and underscores, and starts with a letter or digit; %q does not", name)
	}
	return nil
}
