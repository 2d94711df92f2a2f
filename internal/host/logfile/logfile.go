// Package logfile keeps log files bounded, and reads them.
//
// Services write straight to their files, so that they can log while the agent
// is down. A full file is therefore copied aside and emptied in place, which can
// lose a line that is written in that instant.
package logfile

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/tholepin/thole/internal/host/files"
)

const (
	// MaxSize is the size at which a log is trimmed, and the most that its ".1" file keeps.
	MaxSize = 4 << 20

	// ChunkSize is the most that Read writes at once. With its framing it fits one of
	// gRPC's 32 KiB buffers.
	ChunkSize = 31 << 10

	followPeriod = 100 * time.Millisecond
)

// Append opens a log for writing.
func Append(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// Trim moves the end of a log that has reached MaxSize to its ".1" file, and empties the log.
func Trim(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() < MaxSize {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.Seek(-MaxSize, io.SeekEnd)
	if err == nil {
		err = files.WriteFrom(previous(path), file, files.Private)
	}
	// Truncate even if the copy failed: that matters most when the disk is full.
	return errors.Join(err, os.Truncate(path, 0))
}

func previous(path string) string { return path + ".1" }

// LastLines returns the end of a log, or nothing if it cannot be read.
func LastLines(path string, lines int) []string {
	var text bytes.Buffer
	if err := Read(context.Background(), path, lines, false, &text); err != nil || text.Len() == 0 {
		return nil
	}
	return strings.Split(strings.TrimRight(text.String(), "\n"), "\n")
}

// Read copies the last lines of a log to w, or all if tail is negative. With
// follow it goes on until the context ends, across trims and rotations.
func Read(ctx context.Context, path string, tail int, follow bool, w io.Writer) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()

	start, missing, err := findTail(file, tail)
	if err != nil {
		return err
	}
	if missing != 0 && files.Exists(previous(path)) {
		if err := Read(ctx, previous(path), missing, false, w); err != nil {
			return err
		}
	}

	buffer := make([]byte, ChunkSize)
	for offset := start; ; {
		n, err := io.CopyBuffer(w, io.NewSectionReader(file, offset, 1<<62), buffer)
		if offset += n; err != nil || !follow {
			return err
		}
		opened, err := file.Stat()
		if err != nil {
			return err
		}
		if opened.Size() < offset {
			offset = 0
		}
		if current, err := os.Stat(path); err == nil && !os.SameFile(opened, current) && opened.Size() == offset {
			if next, err := os.Open(path); err == nil {
				_ = file.Close()
				file, offset = next, 0
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followPeriod):
		}
	}
}

// findTail returns where the last lines begin, and how many of them the file lacks.
func findTail(file *os.File, lines int) (start int64, missing int, err error) {
	size, err := file.Seek(0, io.SeekEnd)
	switch {
	case err != nil || lines < 0 || size == 0:
		return 0, lines, err
	case lines == 0:
		return size, 0, nil
	}

	buffer := make([]byte, ChunkSize)
	// Skip the last byte: a newline there ends the last line, and does not begin another.
	for end := size - 1; end > 0; {
		begin := max(end-ChunkSize, 0)
		n, err := file.ReadAt(buffer[:end-begin], begin)
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, 0, err
		}
		for chunk := buffer[:n]; ; {
			i := bytes.LastIndexByte(chunk, '\n')
			if i < 0 {
				break
			}
			if lines--; lines == 0 {
				return begin + int64(i) + 1, 0, nil
			}
			chunk = chunk[:i]
		}
		end = begin
	}
	return 0, lines - 1, nil
}
