package api

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/siderolabs/talos/pkg/machinery/role"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/resources"
)

const (
	// etcdMemberDir is the folder whose existence tells Cluster API that a node is bootstrapped.
	etcdMemberDir = paths.EtcdData + "/member"

	othersTraverse fs.FileMode = 0o001
	othersList     fs.FileMode = 0o005
)

// tree is the host's files as one caller may see them.
type tree struct {
	// public limits the tree to what any account on the host could list. The host may have other
	// users, whose file names only an administrator may see.
	public bool
	// hidden is a folder that appears not to exist.
	hidden string
}

func (s *Server) tree(ctx context.Context) tree {
	t := tree{public: !isAdmin(ctx)}
	if membership := resources.EtcdMembership.Get(s.view); membership == nil || membership.Origin == nil {
		t.hidden = etcdMemberDir
	}
	return t
}

func isAdmin(ctx context.Context) bool { return rolesOf(ctx).Includes(role.Admin) }

// entry is a file that a walk visits.
type entry struct {
	path string
	// relative is "." for the folder that is walked, and the base name for a lone file.
	relative string
	depth    int
	link     string
	// info is nil if the file could not be examined.
	info fs.FileInfo
	// err says why the file, or what is in the folder, is not shown.
	err error
}

// walk visits a path and what is below it, down to a depth if that is positive.
// A folder comes before its contents, and only the root is followed if it is a link.
func (t tree) walk(ctx context.Context, root string, depth int, visit func(entry) error) error {
	root = filepath.Join("/", root)
	if err := t.checkAccess(root); err != nil {
		return fileError(err)
	}
	info, err := os.Stat(root)
	if err != nil {
		return fileError(err)
	}
	top := entry{path: root, relative: ".", info: info}
	if !info.IsDir() {
		top.relative = filepath.Base(root)
	}
	return t.descend(ctx, top, depth, visit)
}

func (t tree) descend(ctx context.Context, e entry, depth int, visit func(entry) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var children []fs.DirEntry
	switch {
	case e.info == nil || !e.info.IsDir() || depth > 0 && e.depth >= depth:
	case t.public && e.info.Mode()&othersList != othersList:
		e.err = notPublic(e.path)
		if e.depth == 0 {
			return e.err
		}
	default:
		children, e.err = os.ReadDir(e.path)
	}
	if err := visit(e); err != nil {
		return err
	}

	for _, child := range children {
		next := entry{path: filepath.Join(e.path, child.Name()), relative: filepath.Join(e.relative, child.Name()), depth: e.depth + 1}
		next.info, next.err = child.Info()
		if next.path == t.hidden || errors.Is(next.err, fs.ErrNotExist) {
			continue
		}
		// A process's symlinks in /proc have mode 0777, but the kernel lets only its owner read
		// them.
		if private := t.public && within(next.path, "/proc"); child.Type() == fs.ModeSymlink && !private {
			next.link, _ = os.Readlink(next.path)
		}
		if err := t.descend(ctx, next, depth, visit); err != nil {
			return err
		}
	}
	return nil
}

// checkAccess checks that the caller may traverse each component of a path. It stops at the first
// that is denied, so that the error does not reveal what lies beyond.
func (t tree) checkAccess(path string) error {
	if t.hidden != "" && within(path, t.hidden) {
		return &fs.PathError{Op: "stat", Path: path, Err: syscall.ENOENT}
	}
	if !t.public {
		return nil
	}
	at := "/"
	for step := range strings.SplitSeq(path, "/") {
		at = filepath.Join(at, step)
		switch info, err := os.Lstat(at); {
		case err != nil:
			return err
		case info.Mode().Type() == fs.ModeSymlink:
			return status.Errorf(codes.PermissionDenied, "not authorized: %s is a link, which is followed for %s only; name its target", at, role.Admin)
		case info.IsDir() && info.Mode()&othersTraverse == 0:
			return notPublic(at)
		}
	}
	return nil
}

func within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

func notPublic(dir string) error {
	return status.Errorf(codes.PermissionDenied, "not authorized: %s is not open to every account on the host, so it is for %s only", dir, role.Admin)
}

// fileError converts a file system error to a gRPC status.
func fileError(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return status.Error(codes.NotFound, printable(err.Error()))
	case errors.Is(err, fs.ErrPermission):
		return status.Error(codes.PermissionDenied, printable(err.Error()))
	default:
		return err
	}
}

// printable replaces invalid UTF-8 in text from the host, because protobuf refuses a whole message
// for one such byte.
func printable(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
