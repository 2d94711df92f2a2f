//go:build linux

package doctor

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/firewall"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/paths"
)

// StoredConfig is the machine config of a host that is a node. Only root can read it.
const StoredConfig = paths.State + "/config.yaml"

// facts are what was read from the host. Each topic's file has its type, the code that
// gathers it and the code that checks it.
type facts struct {
	root bool
	// installed is true if an agent has run here, and configured if it has a config.
	installed, configured bool
	now                   time.Time

	kernel          kernel
	cgroups         cgroups
	swap            uint64
	clockUnsynced   bool
	disks           []disk
	programs        programs
	otherInstalls   otherInstalls
	listeners       []listener
	blockers        []firewall.Blocker
	network         network
	noResolver      bool
	users           users
	selinuxEnforces bool
	inotify         map[string]uint64

	// unread lists what could not be read, and why.
	unread []string
}

func gather(ctx context.Context, subject Subject) facts {
	host := facts{root: os.Geteuid() == 0, installed: files.Exists(paths.State), now: time.Now()}
	// Only root can look inside the state folder, so for other users an installed host
	// counts as configured.
	host.configured = files.Exists(StoredConfig) || host.installed && !host.root
	note := func(what string, err error) {
		if err != nil {
			host.unread = append(host.unread, fmt.Sprintf("%s: %v", what, err))
		}
	}

	var err error
	host.programs = findPrograms(ctx)
	host.otherInstalls, err = findOtherInstalls()
	note("processes", err)
	host.listeners, err = findListeners(subject.ports())
	note("ports", err)
	host.network, err = readNetwork()
	note("routes", err)
	servers, _ := probe.Resolvers()
	host.noResolver = len(servers) == 0
	host.users = readUsers(ctx)
	if subject.SharedKernel {
		return host
	}

	if host.root && !subject.OpensFirewall {
		host.blockers, err = subject.findBlockingFirewalls()
		note("the firewall", err)
	}
	host.kernel, err = readKernel(os.DirFS("/"))
	note("kernel features", err)
	host.selinuxEnforces, host.inotify = readSELinux(os.DirFS("/")), readInotify(os.DirFS("/"))
	host.cgroups, err = readCgroups()
	note("cgroups", err)
	host.swap, err = readSwap()
	note("swap", err)
	host.clockUnsynced, err = readClock()
	note("the clock", err)
	host.disks, err = readDisks(subject.folders())
	note("disks", err)
	return host
}
