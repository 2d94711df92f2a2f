//go:build e2e

// Package harness drives local clusters with the stock clients, for the
// end-to-end tests.
//
// Each test package makes its clusters one after another, and always offline.
// Tests that can share a cluster are subtests of the one that creates it.
package harness

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/pkg/localcluster"
)

const (
	// Patience is the timeout of Eventually. Commands get a multiple of it.
	Patience = 3 * time.Minute
	// NoBundle is the bundle of a cluster whose nodes start with no image.
	NoBundle = "-"
	tick     = 200 * time.Millisecond
)

// Root returns a path in the repository.
func Root(path string) string { return filepath.Join(root, path) }

// root is the nearest module above the folder in which the tests start.
var root = func() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}()

// Cluster is a local cluster, with clients for it.
type Cluster struct {
	*localcluster.Cluster
	// IPs are the nodes' addresses, control planes first.
	IPs []string

	// direct makes talosctl call each node itself, and not through a control plane.
	direct bool
}

// Create makes a cluster that is destroyed when the test ends. If the test has
// failed by then, the end of each agent's log is shown.
func Create(t *testing.T, options localcluster.Options) *Cluster {
	t.Helper()
	options.Name, options.Binary, options.Offline, options.Timeout = "e2e-"+options.Name, Root("bin/thole"), true, 2*Patience
	switch options.Bundle {
	case "":
		options.Bundle = Root("bin/bundle.tar")
	case NoBundle:
		options.Bundle = ""
	}
	// Remove the cluster of an earlier run that was killed.
	if stale, err := localcluster.Open(options.Name); err == nil {
		require.NoError(t, stale.Destroy(t.Context()))
	}
	created, err := localcluster.Create(t.Context(), options)
	require.NoError(t, err)

	c := &Cluster{Cluster: created}
	for _, node := range created.Nodes() {
		c.IPs = append(c.IPs, node.Address.String())
	}
	t.Cleanup(func() {
		for _, ip := range c.IPs {
			if t.Failed() {
				log, _ := c.OnNode(ip, "tail", "-n", "40", "/var/log/thole/machined.log", "/var/log/thole/console.log").Try()
				t.Logf("node %s:\n%s", ip, log)
			}
		}
		assert.NoError(t, created.Destroy(context.Background()))
	})
	return c
}

// Talosctl is a talosctl command for the given nodes, separated by commas.
func (c *Cluster) Talosctl(nodes string, args ...string) Command {
	if c.direct {
		args = append([]string{"--endpoints", nodes}, args...)
	}
	return c.Command("talosctl", append([]string{"--nodes", nodes}, args...)...)
}

// Kubectl is a kubectl command.
func (c *Cluster) Kubectl(args ...string) Command { return c.Command("kubectl", args...) }

// OnNode is a command inside a node.
func (c *Cluster) OnNode(ip string, args ...string) Command {
	return c.Command("thole", append([]string{"cluster", "exec", c.Name(), "--node", ip, "--"}, args...)...)
}

// Command is a program from bin/, with the cluster's credentials.
func (c *Cluster) Command(program string, args ...string) Command {
	command := Program(program, args...)
	command.Env = []string{"KUBECONFIG=" + c.Kubeconfig(), "TALOSCONFIG=" + c.Talosconfig()}
	return command
}

// Patch changes the config of the given nodes.
func (c *Cluster) Patch(t require.TestingT, nodes, patch string) {
	c.Talosctl(nodes, "patch", "mc", "--patch", patch).Run(t)
}

// Command is a program that has not been run yet.
type Command struct {
	Args  []string
	Env   []string
	Stdin string
}

// Program is a command for a program from bin/.
func Program(name string, args ...string) Command {
	return Command{Args: append([]string{Root("bin/" + name)}, args...)}
}

// With gives the command its standard input.
func (c Command) With(stdin string) Command {
	c.Stdin = stdin
	return c
}

// Cmd returns the command for a test that starts it by itself.
func (c Command) Cmd(ctx context.Context) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.Args[0], c.Args[1:]...)
	cmd.Env, cmd.Stdin, cmd.WaitDelay = append(os.Environ(), c.Env...), strings.NewReader(c.Stdin), time.Second
	return cmd
}

// Try returns the command's standard output, trimmed. The error has its standard error.
func (c Command) Try() (string, error) {
	stdout, stderr, err := c.Outputs()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s", filepath.Base(c.Args[0]), strings.Join(c.Args[1:], " "), err, stderr)
	}
	return stdout, err
}

// Outputs returns both of the command's outputs, trimmed.
func (c Command) Outputs() (stdout, stderr string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*Patience)
	defer cancel()
	var out, errOut bytes.Buffer
	cmd := c.Cmd(ctx)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	err = cmd.Run()
	return strings.TrimSpace(out.String()), strings.TrimSpace(errOut.String()), err
}

// Run returns the standard output of a command that must succeed.
func (c Command) Run(t require.TestingT) string {
	stdout, err := c.Try()
	require.NoError(t, err, stdout)
	return stdout
}

// Fail returns both outputs of a command that must start, and then fail.
func (c Command) Fail(t require.TestingT) string {
	stdout, stderr, err := c.Outputs()
	require.ErrorAs(t, err, new(*exec.ExitError), "%v printed: %s", c.Args, stdout)
	return stdout + stderr
}

// Eventually waits until the assertions hold.
func Eventually(t testing.TB, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, Patience, tick)
}
