package etcd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/tholepin/thole/internal/host/process"
	"github.com/tholepin/thole/internal/render"
)

// runningFlags returns the command line of the node's etcd, or nil if it does not run.
func runningFlags(user int) ([]string, error) {
	running, err := process.Find(render.EtcdService, user)
	if running == nil {
		return nil, err
	}
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", running.PID))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the flags of the running etcd: %w", err)
	}
	return strings.Split(string(line), "\x00"), nil
}

// originIn parses the origin out of etcd's command line. A record that is rebuilt with it renders
// the same flags, so etcd is not restarted.
func originIn(flags []string) *render.EtcdOrigin {
	values := map[string]string{}
	for _, flag := range flags {
		name, value, _ := strings.Cut(flag, "=")
		values[name] = value
	}
	origin := &render.EtcdOrigin{}
	if peers := values["--initial-cluster"]; peers != "" {
		origin.Peers = strings.Split(peers, ",")
	}
	if values["--initial-cluster-state"] == "new" {
		origin.Token = values["--initial-cluster-token"]
	}
	return origin
}
