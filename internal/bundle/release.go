package bundle

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/release"
)

// BuildRelease writes a bundle with one image: a thole program and those that came with it, to
// which a node can be upgraded. The program may be for another platform, so it is not run.
func BuildRelease(ctx context.Context, output, program, version, platformText string) (name string, err error) {
	platform, err := parsePlatform(platformText)
	if err != nil {
		return "", err
	}
	named, err := pullOnlyComponent(release.Image(version))
	if err != nil {
		return "", fmt.Errorf("%q cannot be the version of a release: %w", version, err)
	}
	contents, err := releaseFiles(program)
	if err != nil {
		return "", err
	}
	img, err := pack(contents, platform, v1.Config{Entrypoint: []string{release.ImagePrefix + "/bin/thole"}})
	if err != nil {
		return "", err
	}
	return named.name, writeArchive(ctx, output, func(a *archive) error { return a.add(named.name, platform, img) })
}

func releaseFiles(program string) (rootfs, error) {
	if _, err := os.Stat(program); err != nil {
		return nil, fmt.Errorf("read the program: %w", err)
	}
	contents := rootfs{}
	contents.put(release.ImagePrefix+"/bin/thole", copiedEntry(program, 0o755))

	dirs := command.ShippedDirs(program)
	at := slices.IndexFunc(dirs, exists)
	if at < 0 {
		return nil, fmt.Errorf("find containerd and the other programs of the release: there is no %s", dirs[1])
	}
	shipped, err := os.ReadDir(dirs[at])
	for _, file := range shipped {
		contents.put(release.ImagePrefix+"/libexec/thole/"+file.Name(), copiedEntry(filepath.Join(dirs[at], file.Name()), 0o755))
	}
	for _, licence := range []string{"/share/doc/thole/LICENSE", "/share/doc/thole/THIRD_PARTY_LICENSES"} {
		if source := filepath.Join(filepath.Dir(program), "..", licence); exists(source) {
			contents.put(release.ImagePrefix+licence, copiedEntry(source, 0o644))
		}
	}
	return contents, err
}

// include copies the images and charts of another bundle.
func (a *archive) include(file string, platform v1.Platform) error {
	opened, err := os.Open(file)
	if err != nil {
		return err
	}
	defer opened.Close()
	var index *v1.IndexManifest
	for entries := tar.NewReader(opened); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return a.addAll(index, platform)
		} else if err != nil {
			return fmt.Errorf("it is not a bundle: %w", err)
		}
		name := path.Clean(header.Name)
		if hex, isBlob := strings.CutPrefix(name, "blobs/sha256/"); isBlob {
			err = a.store(blob{v1.Descriptor{Digest: v1.Hash{Algorithm: "sha256", Hex: hex}, Size: header.Size}, func(w io.Writer) error {
				_, err := io.Copy(w, entries)
				return err
			}})
		} else if path.Dir(name) == chartFolder {
			var chart []byte
			if chart, err = io.ReadAll(io.LimitReader(entries, MaxChartSize)); err == nil {
				err = a.addChart(name, chart)
			}
		} else if name == indexFile {
			index, err = v1.ParseIndexManifest(io.LimitReader(entries, maxIndexSize))
		}
		if err != nil {
			return fmt.Errorf("copy %s: %w", name, err)
		}
	}
}

// addAll lists images whose blobs have been stored. An image that the bundle already has stays.
func (a *archive) addAll(index *v1.IndexManifest, platform v1.Platform) error {
	if index == nil {
		return errors.New("it is not a bundle: it has no " + indexFile)
	}
	for _, manifest := range index.Manifests {
		name := manifest.Annotations[nameAnnotation]
		if manifest.Platform != nil && manifest.Platform.Architecture != platform.Architecture {
			return fmt.Errorf("its image %s is for %s, and this bundle for %s", name, manifest.Platform, platform)
		}
		if !slices.ContainsFunc(a.manifests, func(own v1.Descriptor) bool { return own.Annotations[nameAnnotation] == name }) {
			a.manifests = append(a.manifests, manifest)
		}
	}
	return nil
}
