//go:build linux

package localcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
)

// ExportLogs writes a folder for each node into dir, which must be empty or missing, whether or not
// the node runs. Each has what is in the node's /var/log: thole has the services' logs and the
// agent's last waits, and pods has the containers' logs. The files belong to the user who ran sudo.
func (c *Cluster) ExportLogs(ctx context.Context, dir string) error {
	if err := c.exportLogs(ctx, dir); err != nil {
		return fmt.Errorf("export the logs of cluster %q: %w", c.Name(), err)
	}
	return nil
}

// exportLogs takes no lock, so that it works beside a command that hangs.
func (c *Cluster) exportLogs(ctx context.Context, dir string) error {
	if err := needRoot(); err != nil {
		return err
	}
	rec, err := c.load()
	if err != nil {
		return err
	}
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return fmt.Errorf("%s is not empty; name a new folder", dir)
	}
	if err := inventory.MakeOwnDir(dir); err != nil {
		return err
	}
	out, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer out.Close()
	for _, node := range rec.Nodes {
		err = errors.Join(err, copyLogs(ctx, c.store.NodeDir(rec.Name, node.Name), out, node.Name))
	}
	return err
}

// copyLogs follows no link: a pod can write to a node's disk, and the user to the target.
func copyLogs(ctx context.Context, disk string, out *os.Root, to string) error {
	in, err := os.OpenRoot(disk)
	if err == nil {
		defer in.Close()
		in, err = in.OpenRoot("var/log")
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil // The node has never booted.
	} else if err != nil {
		return err
	}
	defer in.Close()
	uid, gid := inventory.Invoker()
	return fs.WalkDir(in.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		target := path.Join(to, name)
		switch {
		case err != nil:
		case entry.IsDir():
			err = errors.Join(out.Mkdir(target, 0o700), out.Lchown(target, uid, gid))
		case entry.Type().IsRegular():
			err = copyLog(in, name, out, target, uid, gid)
		}
		// A running node deletes logs.
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		return errors.Join(err, context.Cause(ctx))
	})
}

func copyLog(in *os.Root, name string, out *os.Root, target string, uid, gid int) error {
	source, err := in.Open(name)
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := out.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, source)
	return errors.Join(err, file.Chown(uid, gid), file.Close())
}
