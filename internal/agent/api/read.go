package api

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/uuid"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/host/logfile"
	"github.com/tholepin/thole/internal/resources"
)

const (
	bootIDPath = "/proc/sys/kernel/random/boot_id"
	// measuredSize is how much of a file is read to learn its size, because files in /proc and /sys
	// do not report a true one.
	measuredSize = 4 << 20
)

func (m machineService) Read(request *machine.ReadRequest, stream machine.MachineService_ReadServer) error {
	path, out := filepath.Join("/", request.GetPath()), dataWriter(stream.Send)
	// Clients detect a reboot by this file. "talosctl reboot" leaves the kernel running, so serve
	// an ID of the node's own boot. An upgrade ends for them only when that has changed too.
	if boot := resources.Boot.Get(m.view); path == bootIDPath && boot != nil {
		id := boot.ID
		if running := resources.Release.Get(m.view); running != nil && running.ID != resources.InstalledRelease {
			id = uuid.NewSHA1(uuid.Nil, []byte(id+running.ID)).String()
		}
		_, err := fmt.Fprintln(out, id)
		return err
	}
	if err := m.tree(stream.Context()).checkAccess(path); err != nil {
		return fileError(err)
	}
	return fileError(withFile(stream.Context(), path, func(file io.Reader) error {
		// Hide the file's WriteTo method, which would ignore this buffer and choose its own chunk
		// size.
		_, err := io.CopyBuffer(out, struct{ io.Reader }{file}, make([]byte, logfile.ChunkSize))
		return err
	}))
}

// withFile opens a file for use. It refuses all but regular files, because opening a device can
// have effects, such as arming a watchdog.
func withFile(ctx context.Context, path string, use func(io.Reader) error) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return status.Errorf(codes.InvalidArgument, "%s is not a regular file", printable(path))
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	// Some kernel files block forever, so close the file when the call ends.
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	return use(file)
}

// Copy sends an archive of every file that it can read, and then fails if it skipped any.
func (m machineService) Copy(request *machine.CopyRequest, stream machine.MachineService_CopyServer) error {
	out := bufio.NewWriterSize(dataWriter(stream.Send), logfile.ChunkSize)
	compressed := gzip.NewWriter(out)
	archive := tar.NewWriter(compressed)

	var (
		skipped int
		first   error
	)
	err := m.tree(stream.Context()).walk(stream.Context(), request.GetRootPath(), 0, func(e entry) error {
		err := addToArchive(stream.Context(), archive, e)
		if left, ok := errors.AsType[unreadable](err); ok {
			if skipped++; first == nil {
				first = left.error
			}
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := errors.Join(archive.Close(), compressed.Close(), out.Flush()); err != nil || skipped == 0 {
		return err
	}
	return status.Errorf(codes.DataLoss, "the copy lacks %d of the files; the first: %s", skipped, errorText(first))
}

// unreadable is the error for a file that was skipped with the archive still valid.
type unreadable struct{ error }

func addToArchive(ctx context.Context, archive *tar.Writer, e entry) error {
	if e.err != nil {
		return unreadable{e.err}
	}
	// Skip the top folder, which the client creates itself, and special files, which it would
	// extract as regular ones.
	mode := e.info.Mode()
	if e.relative == "." || mode.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
		return nil
	}
	header, err := tar.FileInfoHeader(e.info, e.link)
	if err != nil {
		return unreadable{err}
	}
	if header.Name = e.relative; !mode.IsRegular() {
		return archive.WriteHeader(header)
	}

	begun := false
	err = withFile(ctx, e.path, func(file io.Reader) error {
		head, err := io.ReadAll(io.LimitReader(file, measuredSize))
		if err != nil {
			return err
		}
		if size := int64(len(head)); size < measuredSize {
			header.Size = size
		} else if header.Size < size {
			return fmt.Errorf("%s does not tell its size; use 'talosctl read'", e.path)
		}
		begun = true
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.CopyN(archive, io.MultiReader(bytes.NewReader(head), file), header.Size); err != nil {
			return fmt.Errorf("copy %s: %w", printable(e.path), err)
		}
		return nil
	})
	switch {
	case err == nil || begun:
		return err
	case mode&0o444 == 0 && errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EINVAL):
		// Some kernel files are write-only; skipping them is no error.
		return nil
	default:
		return unreadable{err}
	}
}
