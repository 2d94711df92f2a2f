//go:build e2e && long && linux

package main

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/tholepin/thole/pkg/localcluster"
)

const saveName = "bench-alone"

// timeRestore times a first create, a second one and a restore, each until DNS answers, and measures a save.
func timeRestore(ctx context.Context, s *session) error {
	create := func() (*cluster, time.Duration, error) {
		syscall.Sync()
		began := time.Now()
		c, _, err := createByCommand(ctx, 1, 1)
		if err != nil {
			return nil, 0, err
		}
		if err := c.dnsAnswers(ctx); err != nil {
			return nil, 0, errors.Join(err, c.Destroy(context.WithoutCancel(ctx)))
		}
		return c, time.Since(began), nil
	}
	if err := localcluster.CleanImages(ctx); err != nil {
		return err
	}
	c, first, err := create()
	if err != nil {
		return err
	}
	if err := c.Destroy(ctx); err != nil {
		return err
	}
	c, second, err := create()
	if err != nil {
		return err
	}
	return c.use(ctx, func(ctx context.Context, c *cluster) (err error) {
		free, began := freeSpace(c), time.Now()
		if err := command(ctx, tholeBinary, "cluster", "save", c.Name(), saveName, "--replace"); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, localcluster.Forget(context.WithoutCancel(ctx), saveName)) }()
		saving, size := time.Since(began), free-freeSpace(c)

		began = time.Now()
		if err := command(ctx, tholeBinary, "cluster", "restore", c.Name(), saveName); err != nil {
			return err
		}
		if err := c.dnsAnswers(ctx); err != nil {
			return fmt.Errorf("after the restore: %w", err)
		}
		took := time.Since(began)
		return s.finish(restoring, seconds(restoring, took), seconds("first_create", first), seconds("second_create", second), seconds("save", saving),
			figure{"restore_ratio", "of a first create", took.Seconds() / first.Seconds()},
			figure{"second_create_ratio", "of a first create", second.Seconds() / first.Seconds()}, figure{"save_size", mebibytes, size})
	})
}

// freeSpace returns the free MiB of the file system that has the cluster, once all is written.
func freeSpace(c *cluster) float64 {
	syscall.Sync()
	var disk syscall.Statfs_t
	_ = syscall.Statfs(c.Kubeconfig(), &disk) // The cluster is there.
	return float64(disk.Bfree) * float64(disk.Bsize) / (1 << 20)
}
