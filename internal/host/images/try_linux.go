package images

import (
	"context"
	"fmt"
	"os/exec"
	"syscall"

	"github.com/containerd/containerd/v2/core/mount"
)

// UseMountDir says where images are mounted while they are read, and unmounts
// what a killed process left there.
func UseMountDir(dir string) error {
	if err := mount.SetTempMountLocation(dir); err != nil {
		return fmt.Errorf("make folder %s: %w", dir, err)
	}
	_, err := mount.CleanupTempMounts(syscall.MNT_DETACH)
	return err
}

// Command hands run a command that executes a program of an image as a user,
// with the image read-only as its root, and no network.
func (s *Store) Command(ctx context.Context, name string, user int, command []string, run func(*exec.Cmd)) error {
	err := s.withRoot(ctx, name, func(root string) error {
		run(&exec.Cmd{Path: command[0], Args: command, Dir: "/", Env: []string{}, SysProcAttr: &syscall.SysProcAttr{
			Chroot:     root,
			Credential: &syscall.Credential{Uid: uint32(user), Gid: uint32(user)},
			Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC,
		}})
		return nil
	})
	if err != nil {
		return fmt.Errorf("open image %s: %w", name, err)
	}
	return nil
}
