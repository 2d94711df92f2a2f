package bundle

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// Images returns the full names of the images in a bundle, in its order. It
// seeks past the layers, so a bundle's size hardly matters.
func Images(file string) ([]string, error) {
	index, err := readIndex(file)
	if err != nil {
		return nil, fmt.Errorf("read bundle %s: %w", file, err)
	}
	var names []string
	for _, manifest := range index.Manifests {
		if name := manifest.Annotations[nameAnnotation]; name != "" {
			names = append(names, name)
		}
	}
	return names, nil
}

func readIndex(file string) (*v1.IndexManifest, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()

	entries := tar.NewReader(f)
	for {
		header, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil, errors.New("not an OCI archive: it has no " + indexFile)
		case err != nil:
			return nil, fmt.Errorf("not a whole, uncompressed tar: %w", err)
		case path.Clean(header.Name) == indexFile:
			return v1.ParseIndexManifest(entries)
		}
	}
}
