//go:build linux

package sandbox

import (
	"encoding/json"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/pkg/localcluster/internal/cgroups"
	"github.com/tholepin/thole/pkg/localcluster/internal/hostnet"
)

// setUp turns fresh namespaces into a node, and becomes its supervisor.
func setUp() error {
	var spec Spec
	if err := json.NewDecoder(controlSocket()).Decode(&spec); err != nil {
		return fmt.Errorf("read the node's description: %w", err)
	}
	unix.Umask(0o022)

	// Only now is this process in the cgroups that become the namespace's root.
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("make a cgroup namespace: %w", err)
	}
	if err := unix.Sethostname([]byte(spec.Hostname)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	if err := hostnet.ConfigureNode(spec.Address, spec.Gateway, spec.IPv6); err != nil {
		return err
	}
	if err := mountAll(spec); err != nil {
		return err
	}
	if err := writeEtc(spec); err != nil {
		return err
	}
	for _, h := range spec.Cgroups {
		if h.V2 {
			if err := cgroups.EnableControllers(h.Mount); err != nil {
				return err
			}
		}
	}

	// The exec takes every thread into the cgroup namespace.
	args := append([]string{os.Args[0], Command, stageSupervise}, spec.Program...)
	return fmt.Errorf("start the supervisor: %w", unix.Exec(os.Args[0], args, environment))
}
