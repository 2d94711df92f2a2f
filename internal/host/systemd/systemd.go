//go:build linux

// Package systemd controls and queries the host's systemd units. It only runs
// systemctl, and keeps no state.
package systemd

import (
	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/host/probe"
)

// Unit is the name of a unit, with its suffix.
type Unit string

func systemctl(args ...string) error {
	_, err := command.Run("systemctl", args...)
	return err
}

// Property returns one of the unit's properties, or "" if it cannot be read.
func (u Unit) Property(name string) string {
	value, _ := command.Run("systemctl", "show", "--value", "--property="+name, string(u))
	return value
}

// Active reports whether the unit runs, or is about to.
func (u Unit) Active() bool {
	state := u.Property("ActiveState")
	return state != "" && state != "inactive" && state != "failed"
}

// Restart starts or restarts the unit, and returns when it is ready.
func (u Unit) Restart() error { return systemctl("restart", string(u)) }

// Stop returns when the unit has stopped.
func (u Unit) Stop() error { return systemctl("stop", string(u)) }

// Enable makes the unit start at boot. It also makes systemd read its units again.
func (u Unit) Enable() error { return systemctl("enable", string(u)) }

// Disable is the reverse of Enable.
func (u Unit) Disable() error {
	// Without reset-failed, a failed unit would stay listed after its file is gone.
	_ = systemctl("reset-failed", string(u))
	return systemctl("disable", "--no-reload", string(u))
}

// Reload makes systemd read its units again.
func Reload() error { return systemctl("daemon-reload") }

// Stopping reports whether the host is shutting down or rebooting.
func Stopping() bool {
	if !probe.Systemd() {
		return false
	}
	state, _ := command.Run("systemctl", "is-system-running") // It fails for every state but one.
	return state == "stopping"
}
