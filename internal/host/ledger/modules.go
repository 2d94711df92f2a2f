//go:build linux

package ledger

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/links"
)

func moduleLoaded(name string) bool {
	return files.Exists("/sys/module/" + strings.ReplaceAll(name, "-", "_"))
}

func loadModule(name string, parameters []byte) error {
	_, err := command.Run("modprobe", append([]string{"--", name}, strings.FieldsFunc(string(parameters), func(r rune) bool { return r == '\n' })...)...)
	return err
}

// unloadModule unloads a module, unless it is in use.
//
// The kernel does not count network links as users of their driver, and deletes them
// with it. That rules out "modprobe -r", which also unloads dependencies: for
// br_netfilter it would delete every bridge on the host.
func unloadModule(name string) {
	name = strings.ReplaceAll(name, "-", "_")
	if !links.AnyUsesModule(name) {
		_ = unix.DeleteModule(name, unix.O_NONBLOCK)
	}
}
