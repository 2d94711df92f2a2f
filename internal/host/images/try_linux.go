package images

import (
	"context"
	"fmt"
	"os/exec"
	"syscall"
)

// Command calls run with a command that executes a program of an image as the given
// user, with the read-only image as its root and no network.
func (s *Store) Command(ctx context.Context, name string, user int, command []string, run func(*exec.Cmd)) error {
	err := s.withRoot(ctx, name, func(root string, _ []string) error {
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
