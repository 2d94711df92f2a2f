package files

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Hold makes every process that opens a file wait until release is called, this one
// too. The kernel lets them go by itself if this process ends, or after
// fs.lease-break-time. It fails if the file is open anywhere.
func Hold(path string) (release func() error, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	lease := func(kind int) error {
		_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, kind)
		return err
	}
	if err := lease(unix.F_WRLCK); err != nil {
		return nil, errors.Join(fmt.Errorf("take a lease on %s: %w", path, err), file.Close())
	}
	return func() error {
		// A child that has not yet run its program shares the file, so closing is not enough.
		_ = lease(unix.F_UNLCK) // It fails if the kernel has ended the lease.
		return file.Close()
	}, nil
}
