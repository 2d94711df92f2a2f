package lifecycle

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/uuid"

	"github.com/tholepin/thole/internal/host/files"
)

// bootID returns the ID of the node's current boot, which lasts until dir is removed. It is stored
// twice, because losing it would look like a reboot: that starts a node that was shut down, and
// applies a staged config.
func bootID(dir string) (string, error) {
	first, mirror := filepath.Join(dir, "id"), filepath.Join(dir, "id.mirror")
	id := []byte(uuid.NewString())
	for _, file := range []string{mirror, first} {
		switch stored, err := os.ReadFile(file); {
		case errors.Is(err, syscall.EISDIR):
			_ = os.RemoveAll(file) // If this fails, so does the write below.
		case err == nil && uuid.Validate(string(stored)) == nil:
			id = stored
		}
	}
	return string(id), errors.Join(files.MakeDir(dir, files.Access{Mode: 0o700}), files.Write(first, id, files.Private), files.Write(mirror, id, files.Private))
}
