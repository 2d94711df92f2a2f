//go:build linux

package inventory

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/tholepin/thole/pkg/localcluster/internal/hostnet"
)

// Forwarding is what the host's sysctls were before a cluster turned forwarding
// on. Clusters share it, so it is kept beside their folders.
type Forwarding struct {
	// Boot is the host's boot ID. After a reboot, which resets the sysctls, the record is ignored.
	Boot    string           `json:"boot"`
	Sysctls []hostnet.Sysctl `json:"sysctls"`
}

func (s Store) forwardingFile() string { return filepath.Join(string(s), "forwarding.json") }

// SaveForwarding records the sysctls to put back.
func (s Store) SaveForwarding(f Forwarding) error { return writeJSON(s.forwardingFile(), f) }

// LoadForwarding returns the sysctls to put back, if any.
func (s Store) LoadForwarding() (Forwarding, error) {
	var f Forwarding
	if err := readJSON(s.forwardingFile(), &f); !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	return f, nil
}

// ForgetForwarding drops the record once the sysctls are back.
func (s Store) ForgetForwarding() error { return removeFile(s.forwardingFile()) }
