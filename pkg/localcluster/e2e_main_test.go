//go:build linux && e2e

package localcluster_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/pkg/localcluster"
)

var binaryFlag = flag.String("binary", "../../bin/thole", "the thole binary under test")

// isolated is the first argument of the copy of the tests that has a network
// namespace of its own.
const isolated = "isolated"

// TestMain runs the tests in a network namespace with no link to the machine's.
// That is their "host": they can set its firewall and sysctls and compare all of
// it before and after, and no packet can leave.
//
// The test binary also stands in for thole, where a test needs an agent that
// misbehaves or a create that it can kill.
func TestMain(m *testing.M) {
	switch args := append(os.Args[1:], ""); args[0] {
	case localcluster.NodeCommand:
		os.Exit(localcluster.NodeMain(os.Args[2:]))
	case "agent":
		exit(standInAgent())
	case "create":
		_, err := localcluster.Create(context.Background(), localcluster.Options{
			Name: args[1], Binary: args[2], Workers: 2, NoConfig: true,
			Progress: func(e localcluster.Event) { fmt.Println(e.Kind, e.Step) },
		})
		exit(err)
	case isolated:
		os.Args = append(os.Args[:1], os.Args[2:]...)
		m.Run()
	default:
		exit(runIsolated())
	}
}

func runIsolated() error {
	if os.Geteuid() != 0 {
		return errors.New("these tests need root")
	}
	runtime.LockOSThread()
	cmd := exec.Command(self(), append([]string{isolated}, os.Args[1:]...)...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	return cmd.Run()
}

// standInAgent only opens the API's port, unless the cluster's name says otherwise.
func standInAgent() error {
	address := ":50000"
	switch name, _ := os.Hostname(); {
	case strings.HasPrefix(name, "b-crash"):
		return errors.New("the stand-in refuses to run")
	case strings.HasPrefix(name, "b-mute"):
		address = ":1"
		if err := os.WriteFile("/var/log/thole/machined.log", []byte("the stand-in keeps quiet\n"), 0o600); err != nil {
			return err
		}
	}
	if slices.Contains(os.Args, "--bundle") {
		if err := errors.Join(os.MkdirAll(paths.ContainerdRoot, 0o755), os.WriteFile(paths.ImportedBundle, nil, 0o600)); err != nil {
			return err
		}
	}
	listener, err := net.Listen("tcp", address)
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			err = conn.Close()
		}
	}
	return err
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func self() string {
	path, _ := os.Executable()
	return path
}

func thole() string {
	path, _ := filepath.Abs(*binaryFlag)
	return path
}
