//go:build linux

// Package sandbox is the machine that a local node runs on: namespaces, a
// private view of the host's files, and a PID 1 that keeps one program running.
//
// Half of it runs in the caller, and half in the thole binary, through Main.
// A new PID 1 does nothing until it is sent its Spec, and exits if the caller
// dies first, so no process exists that was not recorded. Every mount is made in
// the node's own namespace, and so ends with its PID 1.
//
// It is no security boundary: a node is root on the host's kernel.
package sandbox

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"

	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/pkg/localcluster/internal/cgroups"
)

// Command is the hidden subcommand of the binary that must call Main.
const Command = "cluster-node"

// The stages that Main runs.
const (
	stageSetUp     = "setup"
	stageSupervise = "init"
	stageEnter     = "enter"
)

// Paths inside a node.
const (
	// ConsoleLog has what PID 1 and its child print.
	ConsoleLog = paths.Logs + "/console.log"
	// crashMarker exists while the child keeps exiting by itself.
	crashMarker = "/run/thole-crashing"
)

// controlFD is the socket between the caller and a stage of Main.
const controlFD = 3

// readyMessage is what a PID 1 writes to the control socket if its set-up worked.
const readyMessage = "ready"

// environment is the same whoever starts or enters the node.
var environment = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root"}

// Spec describes a node.
type Spec struct {
	Hostname string
	// Dir is the node's disk: a folder on the host that outlives a boot.
	Dir        string
	Address    netip.Prefix
	Gateway    netip.Addr
	IPv6       bool
	ResolvConf string
	Cgroups    []cgroups.Hierarchy
	// Share lists host paths that the node must see, wherever they are.
	Share []string
	// Copies lists programs in hidden folders that the node starts out with.
	Copies []string
	Mounts []Mount
	// Private hides all of the host's files and devices but its programs, and what is shared or mounted.
	Private bool
	// Limits are what the node reports as the machine's processors and memory.
	Limits cgroups.Limits
	// Program is what PID 1 keeps running, with its arguments.
	Program []string
}

// Main runs a stage inside a node, and returns its exit status.
func Main(args []string) int {
	// Namespaces belong to a thread, until exec makes it the whole process.
	runtime.LockOSThread()

	switch {
	case len(args) > 1 && args[0] == stageEnter:
		return enter(args[1:])
	case len(args) == 1 && args[0] == stageSetUp && os.Getpid() == 1:
		return reportFailure(setUp())
	case len(args) > 1 && args[0] == stageSupervise && os.Getpid() == 1:
		return reportFailure(supervise(args[1:]))
	}
	fmt.Fprintln(os.Stderr, "thole: this command runs only inside a local node; see 'thole cluster --help'")
	return 2
}

// control is kept in a variable so that no finalizer closes it.
var control *os.File

func controlSocket() *os.File {
	if control == nil {
		control = os.NewFile(controlFD, "control")
	}
	return control
}

func reportFailure(err error) int {
	if err == nil {
		return 0
	}
	if _, sendErr := controlSocket().WriteString(err.Error()); sendErr != nil {
		fmt.Fprintln(os.Stderr, "init:", errors.Join(err, sendErr))
	}
	return 1
}
