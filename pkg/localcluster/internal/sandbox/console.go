//go:build linux

package sandbox

import (
	"bytes"
	"os"
)

const consoleLimit = 1 << 20

// console appends to a file, and drops its older half when it passes the limit.
// It works in place because the same descriptor takes PID 1's own panics.
type console struct {
	file  *os.File
	limit int64
}

// Write never fails: a full disk must not block the program behind the pipe.
func (c console) Write(p []byte) (int, error) {
	_, _ = c.file.Write(p)
	if info, err := c.file.Stat(); err == nil && info.Size() > c.limit {
		kept := make([]byte, c.limit/2)
		n, _ := c.file.ReadAt(kept, info.Size()-int64(len(kept)))
		if c.file.Truncate(0) == nil {
			_, _ = c.file.Write(kept[bytes.IndexByte(kept[:n], '\n')+1 : n])
		}
	}
	return len(p), nil
}
