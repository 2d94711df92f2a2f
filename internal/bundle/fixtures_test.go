package bundle

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
)

// fakeELF is a file with segments and no sections, which is all a loader needs.
type fakeELF struct {
	machine elf.Machine
	loader  string
	runPath string
	needed  []string
}

func (e fakeELF) write(t *testing.T, file string) string {
	t.Helper()
	const base, headerSize, progSize, bodyStart = 0x400000, 64, 56, 64 + 3*56

	table := e.loader + "\x00"
	dynamic := []elf.Dyn64{{Tag: int64(elf.DT_STRTAB), Val: base + bodyStart}}
	add := func(tag elf.DynTag, text string) {
		dynamic = append(dynamic, elf.Dyn64{Tag: int64(tag), Val: uint64(len(table))})
		table += text + "\x00"
	}
	for _, soname := range e.needed {
		add(elf.DT_NEEDED, soname)
	}
	if e.runPath != "" {
		add(elf.DT_RUNPATH, e.runPath)
	}
	dynamic = append(dynamic, elf.Dyn64{})

	tableEnd := uint64(bodyStart + len(table))
	progs := [3]elf.Prog64{
		{Type: uint32(elf.PT_LOAD), Vaddr: base, Filesz: tableEnd},
		{Type: uint32(elf.PT_DYNAMIC), Off: tableEnd, Filesz: uint64(16 * len(dynamic))},
	}
	if e.loader != "" {
		progs[2] = elf.Prog64{Type: uint32(elf.PT_INTERP), Off: bodyStart, Filesz: uint64(len(e.loader) + 1)}
	}
	header := elf.Header64{
		Ident:   [16]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), 1},
		Machine: uint16(e.machine), Version: 1, Phoff: headerSize, Phentsize: progSize, Phnum: 3,
	}
	var out bytes.Buffer
	// The file's name is appended so that no two files have the same content.
	for _, part := range []any{header, progs, []byte(table), dynamic, []byte(filepath.Base(file))} {
		require.NoError(t, binary.Write(&out, binary.LittleEndian, part))
	}
	require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
	require.NoError(t, os.WriteFile(file, out.Bytes(), 0o600))
	return file
}

type tarFile struct {
	*tar.Header
	data []byte
}

func untar(t *testing.T, data []byte) map[string]tarFile {
	t.Helper()
	files := map[string]tarFile{}
	r := tar.NewReader(bytes.NewReader(data))
	for {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		require.NoError(t, err)
		require.NotContains(t, files, header.Name, "stored twice")
		body, err := io.ReadAll(r)
		require.NoError(t, err)
		files[header.Name] = tarFile{header, body}
	}
}

func readFile(t *testing.T, file string) []byte {
	t.Helper()
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	return data
}

type storedImage struct {
	entry    v1.Descriptor
	manifest *v1.Manifest
	config   *v1.ConfigFile
	layers   [][]byte
}

// openBundle returns a bundle's images by name, checking every digest and size on the way.
func openBundle(t *testing.T, file string) map[string]storedImage {
	t.Helper()
	files := untar(t, readFile(t, file))
	require.JSONEq(t, `{"imageLayoutVersion":"1.0.0"}`, string(files["oci-layout"].data))
	fetch := func(d v1.Descriptor) []byte {
		data := files["blobs/sha256/"+d.Digest.Hex].data
		digest, size, err := v1.SHA256(bytes.NewReader(data))
		require.NoError(t, err)
		require.Equal(t, d.Digest, digest)
		require.Equal(t, d.Size, size)
		return data
	}

	index, err := v1.ParseIndexManifest(bytes.NewReader(files["index.json"].data))
	require.NoError(t, err)
	images := map[string]storedImage{}
	for _, entry := range index.Manifests {
		img := storedImage{entry: entry}
		img.manifest, err = v1.ParseManifest(bytes.NewReader(fetch(entry)))
		require.NoError(t, err)
		img.config, err = v1.ParseConfigFile(bytes.NewReader(fetch(img.manifest.Config)))
		require.NoError(t, err)
		for _, layer := range img.manifest.Layers {
			img.layers = append(img.layers, fetch(layer))
		}
		name := entry.Annotations["io.containerd.image.name"]
		require.Equal(t, name, entry.Annotations["org.opencontainers.image.ref.name"])
		images[name] = img
	}
	return images
}
