//go:build !linux

package command

import "syscall"

// dieWithParent asks for nothing, because only Linux can tie a program to its parent.
func dieWithParent() *syscall.SysProcAttr { return nil }
