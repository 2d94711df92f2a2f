//go:build linux

// Pause holds a pod's namespaces open until it is told to stop.
//
// Where a pod shares one process namespace, pause is its PID 1 and inherits
// every orphan, so it also reaps them.
package main

import (
	"os"
	"os/signal"
	"syscall"
)

func main() {
	// Two channels, so that a burst of exiting children cannot crowd out a stop.
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	exited := make(chan os.Signal, 1)
	signal.Notify(exited, syscall.SIGCHLD)

	for {
		reap()
		select {
		case <-stop:
			return
		case <-exited:
		}
	}
}

// reap collects every child that has exited: one signal may stand for many.
func reap() {
	for {
		if pid, _ := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); pid <= 0 {
			return
		}
	}
}
