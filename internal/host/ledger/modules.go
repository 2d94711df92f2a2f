//go:build linux

package ledger

import (
	"bytes"
	"fmt"
	"os/exec"
	"strings"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/probe"
)

func moduleLoaded(name string) bool {
	return files.Exists("/sys/module/" + strings.ReplaceAll(name, "-", "_"))
}

func loadModule(name string, parameters []byte) error {
	return modprobe(append([]string{"--", name}, strings.FieldsFunc(string(parameters), func(r rune) bool { return r == '\n' })...)...)
}

// unloadModule leaves a module that the kernel says is in use: it is then someone else's too.
func unloadModule(name string) {
	// Docker relies on this one without holding it.
	if name != "br_netfilter" {
		_ = modprobe("--remove", "--", name)
	}
}

func modprobe(args ...string) error {
	program, err := probe.Program("modprobe")
	if err != nil {
		return err
	}
	if output, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}
