//go:build linux

package hostnet

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const ipForward = "/proc/sys/net/ipv4/ip_forward"

// Sysctl is a file under /proc/sys and its value.
type Sysctl struct {
	Path  string `json:"path"`
	Value string `json:"value"`
}

// EnableForwarding turns IPv4 forwarding on. If it was off, save is first given
// the values that Restore needs.
func EnableForwarding(save func([]Sysctl) error) error {
	// A write to ip_forward makes the kernel overwrite these too.
	paths, _ := filepath.Glob("/proc/sys/net/ipv4/conf/*/forwarding")
	paths = append([]string{ipForward, "/proc/sys/net/ipv4/conf/all/accept_redirects"}, paths...)

	var before []Sysctl
	for _, path := range paths {
		value, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) && path != ipForward {
			continue
		}
		if err != nil {
			return err
		}
		before = append(before, Sysctl{Path: path, Value: strings.TrimSpace(string(value))})
	}
	if before[0].Value != "0" {
		return nil
	}
	if err := save(before); err != nil {
		return err
	}
	return os.WriteFile(ipForward, []byte("1"), 0)
}

// Restore writes sysctls in order, and skips those of links that have gone.
func Restore(sysctls []Sysctl) error {
	var errs []error
	for _, s := range sysctls {
		if err := os.WriteFile(s.Path, []byte(s.Value), 0); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
