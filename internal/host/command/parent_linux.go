package command

import "syscall"

// dieWithParent also gives the program a process group, so that a terminal's Ctrl-C reaches
// only the caller.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
