package files

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// BlockOpens takes a write lease on a file, so that every open of it blocks until release is
// called, even in this process. The kernel ends the lease by itself if this process
// exits, or after fs.lease-break-time. BlockOpens fails if the file is already open
// anywhere.
func BlockOpens(path string) (release func() error, err error) {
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
		// Unlock explicitly: a child between fork and exec shares the descriptor, so closing
		// is not enough.
		_ = lease(unix.F_UNLCK) // It fails if the kernel has ended the lease.
		return file.Close()
	}, nil
}
