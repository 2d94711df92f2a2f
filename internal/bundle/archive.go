package bundle

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/tholepin/thole/internal/host/files"
)

const (
	indexFile         = "index.json"
	nameAnnotation    = "io.containerd.image.name"
	refNameAnnotation = "org.opencontainers.image.ref.name"
)

// content writes a blob. It must write the same bytes on every call, so that a layer
// can be hashed first and stored later without being buffered in memory or on disk.
type content func(io.Writer) error

func bytesContent(data []byte) content {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

type blob struct {
	v1.Descriptor
	content content
}

type image struct {
	manifest blob
	parts    []blob // the config and the layers
}

// measure reads c to find its digest and size.
func measure(mediaType types.MediaType, c content) (blob, error) {
	hash := sha256.New()
	counter := &countingWriter{Writer: hash}
	if err := c(counter); err != nil {
		return blob{}, err
	}
	digest := v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(hash.Sum(nil))}
	return blob{v1.Descriptor{MediaType: mediaType, Digest: digest, Size: counter.n}, c}, nil
}

func jsonBlob(mediaType types.MediaType, value any) (blob, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return blob{}, err
	}
	return measure(mediaType, bytesContent(data))
}

// archive is a bundle being written.
type archive struct {
	tar       *tar.Writer
	stored    map[v1.Hash]bool
	charts    map[string][]byte
	manifests []v1.Descriptor
}

// writeArchive replaces the file output with the images that fill adds.
func writeArchive(ctx context.Context, output string, fill func(*archive) error) error {
	// The final rename must not replace a device or a folder that was named by mistake.
	if info, err := os.Stat(output); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("write bundle %s: not a regular file", output)
	}
	return files.WriteWith(output, files.Access{Mode: 0o644}, func(file io.Writer) error {
		buffer := bufio.NewWriterSize(cancellableWriter{file, ctx.Err}, 1<<20)
		a := &archive{tar: tar.NewWriter(buffer), stored: map[v1.Hash]bool{}, charts: map[string][]byte{}}
		if err := fill(a); err != nil {
			return err
		}
		if err := cmp.Or(a.finish(), buffer.Flush()); err != nil {
			return fmt.Errorf("write bundle %s: %w", output, err)
		}
		return nil
	})
}

func (a *archive) add(name string, platform v1.Platform, img image) error {
	for _, b := range append([]blob{img.manifest}, img.parts...) {
		if err := a.store(b); err != nil {
			return fmt.Errorf("store blob %s: %w", b.Digest, err)
		}
	}
	entry := img.manifest.Descriptor
	entry.Platform = &platform
	// The reference name is the full image name, not just the tag, because several images
	// share a tag.
	entry.Annotations = map[string]string{nameAnnotation: name, refNameAnnotation: name}
	a.manifests = append(a.manifests, entry)
	return nil
}

func (a *archive) store(b blob) error {
	if a.stored[b.Digest] {
		return nil
	}
	a.stored[b.Digest] = true
	return a.file(path.Join("blobs", b.Digest.Algorithm, b.Digest.Hex), b.Size, func(w io.Writer) error {
		written, err := measure(b.MediaType, func(hash io.Writer) error { return b.content(io.MultiWriter(w, hash)) })
		if err == nil && written.Digest != b.Digest {
			return errors.New("its content changed while it was read")
		}
		return err
	})
}

func (a *archive) finish() error {
	index, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: a.manifests})
	if err != nil {
		return err
	}
	if err := a.file(indexFile, int64(len(index)), bytesContent(index)); err != nil {
		return err
	}
	layout := []byte(`{"imageLayoutVersion":"1.0.0"}`)
	if err := a.file("oci-layout", int64(len(layout)), bytesContent(layout)); err != nil {
		return err
	}
	return a.tar.Close()
}

func (a *archive) file(name string, size int64, c content) error {
	if err := a.tar.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: size}); err != nil {
		return err
	}
	return c(a.tar)
}

type countingWriter struct {
	io.Writer
	n int64
}

func (w *countingWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.n += int64(n)
	return n, err
}

// cancellableWriter lets an interrupt stop a long copy between local files.
type cancellableWriter struct {
	io.Writer
	cancelled func() error
}

func (w cancellableWriter) Write(p []byte) (int, error) {
	if err := w.cancelled(); err != nil {
		return 0, err
	}
	return w.Writer.Write(p)
}
