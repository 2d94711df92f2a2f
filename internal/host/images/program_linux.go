package images

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/containerd/continuity/fs"
	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/host/files"
)

// ExtractProgram puts the program at path in an image on the host as target,
// executable by all and independent of the image. Symlinks are resolved inside the
// image.
func (s *Store) ExtractProgram(ctx context.Context, name, path, target string) error {
	err := s.withRoot(ctx, name, func(root string, layers []string) error { return extract(root, layers, path, target) })
	if err != nil {
		return fmt.Errorf("take %s out of image %s: %w", path, name, err)
	}
	return nil
}

// ExtractPrograms is ExtractProgram for each file of a folder. It makes the folder target.
func (s *Store) ExtractPrograms(ctx context.Context, name, dir, target string) error {
	err := s.withRoot(ctx, name, func(root string, layers []string) error {
		resolved, err := fs.RootPath(root, dir)
		if err != nil {
			return err
		}
		entries, err := os.ReadDir(resolved)
		if err != nil {
			return errors.Unwrap(err)
		}
		errs := []error{files.MakeDir(target, files.Access{Mode: 0o755})}
		for _, entry := range entries {
			errs = append(errs, extract(root, layers, filepath.Join(dir, entry.Name()), filepath.Join(target, entry.Name())))
		}
		return errors.Join(errs...)
	})
	if err != nil {
		return fmt.Errorf("take %s out of image %s: %w", dir, name, err)
	}
	return nil
}

func extract(root string, layers []string, path, target string) error {
	resolved, err := fs.RootPath(root, path)
	if err != nil {
		return err
	}
	file, err := os.Open(resolved)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer file.Close()
	// An unpacked layer never changes, so its file can be hard-linked if target is on the
	// same file system.
	if source := topmost(layers, strings.TrimPrefix(resolved, root)); isPlainProgram(source) && files.Link(source, target) == nil {
		return nil
	}
	return files.WriteFrom(target, file, files.Access{Mode: 0o755})
}

// ExtractService is ExtractProgram for the program in /usr/local/bin that has target's base name.
func (s *Store) ExtractService(ctx context.Context, name, target string) error {
	if err := files.MakeDir(filepath.Dir(target), files.Access{Mode: 0o755}); err != nil {
		return err
	}
	return s.ExtractProgram(ctx, name, "/usr/local/bin/"+filepath.Base(target), target)
}

// topmost returns the file at path in the highest layer that has one. The path must
// exist in the image, with symlinks resolved. The result is "" if a layer has a
// symlink on the way.
func topmost(layers []string, path string) string {
	for _, layer := range layers {
		candidate := filepath.Join(layer, path)
		if resolved, err := fs.RootPath(layer, path); err != nil || resolved != candidate {
			return ""
		}
		if files.Exists(candidate) {
			return candidate
		}
	}
	return ""
}

// isPlainProgram reports whether a hard link to a file is as safe as a copy: the file
// is owned by root, has mode 0755 or 0555, and has no capabilities.
func isPlainProgram(path string) bool {
	var stat unix.Stat_t
	if unix.Lstat(path, &stat) != nil || stat.Uid != 0 || stat.Mode|unix.S_IWUSR != unix.S_IFREG|0o755 {
		return false
	}
	_, err := unix.Lgetxattr(path, "security.capability", nil)
	return err != nil
}
