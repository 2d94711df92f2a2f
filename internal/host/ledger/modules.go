//go:build linux

package ledger

import (
	"strings"

	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/host/files"
)

func moduleLoaded(name string) bool {
	return files.Exists("/sys/module/" + strings.ReplaceAll(name, "-", "_"))
}

func loadModule(name string, parameters []byte) error {
	return modprobe(append([]string{"--", name}, strings.FieldsFunc(string(parameters), func(r rune) bool { return r == '\n' })...)...)
}

// unloadModule leaves a module that the kernel says is in use: it is then someone else's too.
func unloadModule(name string) { _ = modprobe("--remove", "--", name) }

func modprobe(args ...string) error {
	_, err := command.Run("modprobe", args...)
	return err
}
