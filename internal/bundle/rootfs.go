package bundle

import (
	"archive/tar"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
)

// entry is a file, symlink or folder in an image. At most one of source, text and link is set.
type entry struct {
	kind   byte // a tar type flag
	mode   int64
	source string // a file on this machine
	text   string
	link   string
}

func folderEntry(mode int64) entry { return entry{kind: tar.TypeDir, mode: mode} }
func textEntry(text string) entry  { return entry{kind: tar.TypeReg, mode: 0o644, text: text} }
func linkEntry(target string) entry {
	return entry{kind: tar.TypeSymlink, mode: 0o777, link: target}
}

func copiedEntry(source string, mode int64) entry {
	return entry{kind: tar.TypeReg, mode: mode, source: source}
}

// rootfs is an image's files by absolute path. Only the content of a host file is
// copied: owners, modes and times are fixed, so that digests are reproducible and any
// user can run the programs.
type rootfs map[string]entry

func newRootfs() rootfs {
	r := rootfs{}
	r.put("/tmp", folderEntry(0o1777))
	r.put("/root", folderEntry(0o700))
	r.put("/etc/passwd", textEntry("root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"))
	r.put("/etc/group", textEntry("root:x:0:\nnogroup:x:65534:\n"))
	return r
}

// put adds an entry and the folders above it.
func (r rootfs) put(name string, e entry) {
	r[name] = e
	for dir := path.Dir(name); dir != "/" && dir != "."; dir = path.Dir(dir) {
		if _, ok := r[dir]; !ok {
			r[dir] = folderEntry(0o755)
		}
	}
}

// writeLayer writes the files as an uncompressed layer, which unpacks fastest.
func (r rootfs) writeLayer(w io.Writer) error {
	layer := tar.NewWriter(w)
	for _, name := range slices.Sorted(maps.Keys(r)) {
		if err := r[name].write(layer, name); err != nil {
			return fmt.Errorf("pack %s: %w", name, err)
		}
	}
	return layer.Close()
}

func (e entry) write(layer *tar.Writer, name string) error {
	header := &tar.Header{
		Typeflag: e.kind,
		Name:     strings.TrimPrefix(name, "/"),
		Mode:     e.mode,
		Linkname: e.link,
		Size:     int64(len(e.text)),
	}
	var body io.Reader = strings.NewReader(e.text)
	if e.source != "" {
		f, err := os.Open(e.source)
		if err != nil {
			return err
		}
		defer f.Close()
		info, err := f.Stat()
		if err != nil {
			return err
		}
		header.Size, body = info.Size(), f
	}
	if err := layer.WriteHeader(header); err != nil {
		return err
	}
	_, err := io.Copy(layer, body)
	return err
}
