//go:build e2e && long && linux

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/tholepin/thole/internal/host/images"
	"github.com/tholepin/thole/pkg/localcluster"
)

// failureLogs is where the nodes' logs are saved when a run fails.
const failureLogs = "bin/bench-failures"

// cluster is a local cluster of either system.
type cluster struct {
	*localcluster.Cluster
	// booted is when the nodes last started, if they have run pods before.
	booted time.Time
}

// disk returns the host's path to a file below a node's /var, whether or not the node runs.
func (c *cluster) disk(node localcluster.Node, path string) string {
	return filepath.Join(cmp.Or(os.Getenv("THOLE_CLUSTER_DIR"), "/var/lib/thole-clusters"), c.Name(), "nodes", node.Name, path)
}

// inside returns the host's path to any file of a running node.
func inside(node localcluster.Node, path string) string {
	return fmt.Sprintf("/proc/%d/root%s", node.PID, path)
}

// destroyStale removes the cluster of an earlier run that was killed.
func destroyStale(ctx context.Context, name string) error {
	stale, err := localcluster.Open(name)
	if errors.Is(err, localcluster.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	return stale.Destroy(ctx)
}

// createBlank makes nodes that have neither a config nor images.
func createBlank(ctx context.Context, name string, l layout, controlPlanes, workers int) (*cluster, error) {
	if err := destroyStale(ctx, name); err != nil {
		return nil, err
	}
	created, err := localcluster.Create(ctx, localcluster.Options{
		Name: name, Binary: l.binary, ControlPlanes: controlPlanes, Workers: workers, Offline: true, NoConfig: true, Timeout: stepTimeout,
	})
	return &cluster{Cluster: created}, err
}

// use calls f and destroys the cluster. If f fails, the nodes' logs are kept.
func (c *cluster) use(ctx context.Context, f func(context.Context, *cluster) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err := f(ctx, c)
	if err != nil && ctx.Err() == nil {
		dir := filepath.Join(failureLogs, time.Now().Format("20060102-150405-")+c.Name())
		err = errors.Join(fmt.Errorf("%w (the logs are in %s)", err, dir), os.MkdirAll(dir, 0o700))
		for _, node := range c.Nodes() {
			err = errors.Join(err, command(ctx, "cp", "-a", c.disk(node, "/var/log"), filepath.Join(dir, node.Name)))
		}
	}
	return errors.Join(err, c.Destroy(context.WithoutCancel(ctx)))
}

// makeSeed imports the bundle into a node, and stops it.
func makeSeed(ctx context.Context, l layout) (*cluster, error) {
	c, err := createBlank(ctx, "bench-"+l.name+"-seed", l, 1, 0)
	if err != nil {
		return nil, err
	}
	err = withImages(ctx, c.Nodes()[0], l, func(store *images.Store) error {
		bundle, err := os.Open(bundleFile)
		if err != nil {
			return err
		}
		defer bundle.Close()
		_, err = store.ImportPinned(ctx, bundle)
		return err
	})
	if err == nil {
		err = c.Stop(ctx, localcluster.StopOptions{})
	}
	if err != nil {
		return nil, errors.Join(err, c.Destroy(context.WithoutCancel(ctx)))
	}
	return c, nil
}

// withImages waits until a node's containerd serves, and calls f.
func withImages(ctx context.Context, node localcluster.Node, l layout, f func(*images.Store) error) error {
	socket := inside(node, l.containerdSocket)
	if err := poll(ctx, "containerd", func(ctx context.Context) error { return accepts(ctx, socket) }); err != nil {
		return err
	}
	store, err := images.Connect(socket)
	if err != nil {
		return err
	}
	defer store.Close()
	if _, err := store.List(ctx); err != nil {
		return err
	}
	return f(store)
}

// withSeededCluster calls f with running nodes that have the seed's images and no config.
func withSeededCluster(ctx context.Context, l layout, seed *cluster, controlPlanes, workers int, f func(context.Context, *cluster) error) error {
	c, err := createBlank(ctx, "bench-"+l.name, l, controlPlanes, workers)
	if err != nil {
		return err
	}
	return c.use(ctx, func(ctx context.Context, c *cluster) error {
		if err := c.Stop(ctx, localcluster.StopOptions{Kill: true}); err != nil {
			return err
		}
		for _, node := range c.Nodes() {
			if err := cloneImages(ctx, seed.disk(seed.Nodes()[0], l.containerdRoot), c.disk(node, l.containerdRoot)); err != nil {
				return fmt.Errorf("give %s its images: %w", node.Name, err)
			}
		}
		if err := c.Start(ctx, localcluster.StartOptions{}); err != nil {
			return err
		}
		for _, node := range c.Nodes() {
			if err := withImages(ctx, node, l, func(*images.Store) error { return nil }); err != nil {
				return err
			}
		}
		// Sync now, or etcd's first syncs would wait for the set-up's writes.
		syscall.Sync()
		return f(ctx, c)
	})
}

// cloneImages copies containerd's root. Blobs and unpacked layers never change, so they are hard links.
func cloneImages(ctx context.Context, from, to string) error {
	if err := errors.Join(os.RemoveAll(to), os.MkdirAll(filepath.Dir(to), 0o711)); err != nil {
		return err
	}
	if err := command(ctx, "cp", "--archive", "--link", from, to); err != nil {
		return err
	}
	return filepath.WalkDir(to, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == "blobs" || entry.Name() == "snapshots"):
			return fs.SkipDir
		case !entry.Type().IsRegular():
			return nil
		}
		return errors.Join(command(ctx, "cp", "--archive", path, path+".copy"), os.Rename(path+".copy", path))
	})
}

// command runs a program on the host. Its error has the end of what the program printed there.
func command(ctx context.Context, args ...string) error {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	// An interrupted "cluster create" cleans up after itself.
	cmd.Stderr, cmd.Cancel, cmd.WaitDelay = &stderr, func() error { return cmd.Process.Signal(os.Interrupt) }, time.Minute
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("run %s: %w: %s", strings.Join(args[:2], " "), err, tail(stderr.Bytes()))
	}
	return nil
}

func tail(output []byte) []byte { return bytes.TrimSpace(output[max(0, len(output)-1500):]) }
