package sshinstall

import (
	"archive/tar"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/tholepin/thole/internal/host/command"
)

const bundleName = "bundle.tar"

// Files are what a host is sent: paths on this machine, by the names that remote.sh looks for.
type Files map[string]string

// Source says where the files come from. Each may be empty.
type Source struct {
	// Release is a package or a tarball of Thole, or a folder that has such files.
	Release string
	Bundle  string
}

// FilesFor chooses what to send to a host. With no release, that is this program.
func (s Source) FilesFor(host Facts) (files Files, err error) {
	switch {
	case host.HasProgram:
		files = Files{}
	case s.Release != "":
		files, err = releaseFor(s.Release, host)
	default:
		files, err = ownProgram(host)
	}
	if err == nil && s.Bundle != "" {
		files[bundleName] = s.Bundle
	}
	return files, err
}

// releaseFor prefers a package, which brings the programs that Thole needs of the host.
func releaseFor(release string, host Facts) (Files, error) {
	entries, notFolder := os.ReadDir(release)
	for _, kind := range []string{host.Packages, "tar.gz"} {
		var found []string
		if notFolder != nil && kind != "" && strings.HasSuffix(release, "."+kind) {
			found = append(found, release)
		}
		ending := "_" + host.Arch + "." + kind
		if kind == "tar.gz" {
			ending = "_linux" + ending
		}
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), "thole_") && strings.HasSuffix(entry.Name(), ending) {
				found = append(found, filepath.Join(release, entry.Name()))
			}
		}
		if len(found) > 1 {
			return nil, fmt.Errorf("%s has several releases for this host: %s; leave one", release, strings.Join(found, ", "))
		} else if len(found) == 1 {
			return Files{"release." + kind: found[0]}, nil
		}
	}
	return nil, fmt.Errorf("%s has no release of Thole that this %s host can install; give install.release its package or tarball, or a folder from 'make dist'", release, host.Arch)
}

func ownProgram(host Facts) (Files, error) {
	const remedy = "name a release of Thole in install.release"
	if runtime.GOOS != "linux" || runtime.GOARCH != host.Arch {
		return nil, fmt.Errorf("this program is for %s/%s, and the host is linux/%s; %s", runtime.GOOS, runtime.GOARCH, host.Arch, remedy)
	}
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	files := Files{"release/bin/thole": program}
	for _, dir := range command.ShippedDirs(program) {
		if shipped, _ := os.ReadDir(dir); len(shipped) > 0 {
			for _, entry := range shipped {
				files["release/libexec/thole/"+entry.Name()] = filepath.Join(dir, entry.Name())
			}
			return files, nil
		}
	}
	return nil, fmt.Errorf("this program has come without containerd; %s", remedy)
}

func (f Files) pack(archive *tar.Writer) error {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		if err := packFile(archive, name, f[name]); err != nil {
			return fmt.Errorf("send %s: %w", f[name], err)
		}
	}
	return archive.Close()
}

func packFile(archive *tar.Writer, name, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Size: info.Size(), Mode: 0o644, ModTime: info.ModTime()}
	if strings.HasPrefix(name, "release/") {
		header.Mode = 0o755
	}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.Copy(archive, file)
	return err
}
