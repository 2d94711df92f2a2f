// Package sshinstall installs Thole on a bare host, with the system's ssh program.
//
// That program brings the user's keys, known hosts and jump hosts. It is never allowed to ask a
// question, as several run at once. A machine config crosses only this connection, whose far end
// has proved who it is, and reaches neither a command line nor a temporary file.
package sshinstall

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"

	"github.com/tholepin/thole/internal/host/command"
)

// bundlePath is where a host keeps the bundle that it was installed with.
const bundlePath = "/usr/local/share/thole/bundle.tar"

const (
	examineTimeout = 30 * time.Second
	// asRoot runs its arguments.
	asRoot = `[ "$(id -u)" = 0 ] && exec "$@"; exec sudo -n "$@"`
)

//go:embed remote.sh
var script string

// Host is a destination as ssh takes it, such as admin@192.0.2.11.
type Host string

// Facts are what decides how to install on a host.
type Facts struct {
	// Arch is as Go names it.
	Arch, Hostname string
	// Packages is "deb" or "rpm", or empty if the host installs neither.
	Packages string
	// HasProgram is true if the host has a thole program, and IsNode if that has been set up.
	HasProgram, IsNode bool
}

// Examine changes nothing.
func (h Host) Examine(ctx context.Context) (Facts, error) {
	ctx, cancel := context.WithTimeout(ctx, examineTimeout)
	defer cancel()
	output, err := h.run(ctx, nil, "examine")
	if err != nil {
		return Facts{}, fmt.Errorf("%w; 'ssh %s sudo -n true' must work without asking anything", err, h)
	}
	return parseFacts(output)
}

// parseFacts skips other lines, which a login script may print.
func parseFacts(output string) (Facts, error) {
	values := map[string]string{}
	for line := range strings.Lines(output) {
		if fact, found := strings.CutPrefix(strings.TrimSpace(line), "thole-fact "); found {
			name, value, _ := strings.Cut(fact, "=")
			values[name] = value
		}
	}
	facts := Facts{
		Arch: map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[values["machine"]], Hostname: values["hostname"], Packages: values["packages"],
		HasProgram: values["program"] != "", IsNode: values["node"] != "",
	}
	switch {
	case values["system"] != "Linux" || facts.Arch == "":
		return facts, fmt.Errorf("the host is %q on %q, and a node needs Linux on x86_64 or aarch64", values["system"], values["machine"])
	case values["systemd"] == "":
		return facts, errors.New("systemd does not run the host; run 'thole install' there, which says how to start the agent")
	default:
		return facts, nil
	}
}

// Prepare copies Thole to the host, and has "thole doctor" check the host against its config. It
// starts nothing, and returns what doctor has printed.
func (h Host) Prepare(ctx context.Context, files Files, config []byte) (string, error) {
	archive, into := io.Pipe()
	defer archive.Close()
	packed := make(chan error, 1)
	go func() {
		err := files.pack(tar.NewWriter(into))
		packed <- err
		into.CloseWithError(err)
	}()
	output, err := h.run(ctx, io.MultiReader(configLine(config), archive), "prepare", bundlePath)
	archive.Close()
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		return "", packErr
	}
	return output, err
}

// Install runs "thole install" on a host that has been prepared with the same files.
func (h Host) Install(ctx context.Context, files Files, config []byte, flags []string) error {
	args := append([]string{"install"}, flags...)
	if files[bundleName] != "" {
		args = append(args, "--bundle="+bundlePath)
	}
	_, err := h.run(ctx, configLine(config), args...)
	return err
}

func configLine(config []byte) io.Reader {
	return strings.NewReader(base64.StdEncoding.EncodeToString(config) + "\n")
}

// run runs the script as root, and returns its standard output.
func (h Host) run(ctx context.Context, stdin io.Reader, args ...string) (string, error) {
	remote := command.Line(append([]string{"sh", "-c", asRoot, "sh", "sh", "-c", script, "sh"}, args...)...)
	ssh := exec.CommandContext(ctx, "ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=15", "-o", "ServerAliveInterval=15", "--", string(h), remote)
	var stdout, stderr bytes.Buffer
	// A shared connection that ssh leaves in the background keeps the pipes open.
	ssh.Stdin, ssh.Stdout, ssh.Stderr, ssh.WaitDelay = stdin, &stdout, &stderr, time.Second
	if err := ssh.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		said := strings.TrimSpace(stdout.String() + stderr.String())
		return "", fmt.Errorf("ssh %s: %s", h, cmp.Or(said, cmp.Or(context.Cause(ctx), err).Error()))
	}
	return strings.TrimSpace(stdout.String()), nil
}
