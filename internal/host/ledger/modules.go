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

// unloadModule leaves a module that is in use: it is then someone else's too.
//
// Links do not count as users of their driver, and vanish with it. So modprobe is
// no way to do this: with br_netfilter it would take out every bridge of the host.
func unloadModule(name string) {
	name = strings.ReplaceAll(name, "-", "_")
	if !links.DrivenBy(name) {
		_ = unix.DeleteModule(name, unix.O_NONBLOCK)
	}
}
