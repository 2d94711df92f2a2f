package bundle

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/distribution/reference"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/release"
)

// maxIndexSize limits what is read of a file that is no bundle.
const maxIndexSize = 16 << 20

// Contents are the names of a bundle's images, in its order.
type Contents []string

// ReadContents lists a bundle. It seeks past the images' data, so it is quick.
func ReadContents(file string) (Contents, error) {
	text, err := readEntry(file, indexFile, maxIndexSize)
	if err != nil {
		return nil, err
	}
	index, err := v1.ParseIndexManifest(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("read the bundle %s: %w", file, err)
	}
	var contents Contents
	for _, manifest := range index.Manifests {
		if name := manifest.Annotations[nameAnnotation]; name != "" {
			contents = append(contents, name)
		}
	}
	return contents, nil
}

// ErrAbsent means that a bundle lacks what was asked for.
var ErrAbsent = errors.New("it has no")

// readEntry returns one of a bundle's files.
func readEntry(file, name string, limit int64) ([]byte, error) {
	// Opening a pipe could block, and reading it would use up its data.
	if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("read the bundle %s: not a regular file", file)
	}
	opened, err := os.Open(file)
	if err != nil {
		return nil, fmt.Errorf("read the bundle: %w", err)
	}
	defer opened.Close()
	for entries := tar.NewReader(opened); ; {
		switch header, err := entries.Next(); {
		case errors.Is(err, io.EOF):
			return nil, fmt.Errorf("read the bundle %s: %w %s", file, ErrAbsent, name)
		case err != nil:
			return nil, fmt.Errorf("read the bundle %s: %w", file, err)
		case path.Clean(header.Name) == name:
			return io.ReadAll(io.LimitReader(entries, limit))
		}
	}
}

// Defaults returns the versions in the bundle. A field is empty if the bundle lacks that program.
func (c Contents) Defaults() release.Defaults {
	return release.Defaults{
		Kubernetes:   strings.TrimPrefix(config.ImageTag(cmp.Or(c.find("kube-apiserver"), c.find("kubelet"))), "v"),
		EtcdImage:    c.find(release.Etcd),
		CoreDNSImage: c.find(release.CoreDNS),
	}
}

// DefaultKubernetes returns the version of Kubernetes in a bundle, or Thole's default if the file
// cannot be listed or has none.
func DefaultKubernetes(file string) string {
	contents, _ := ReadContents(file) // A node also imports archives of other forms.
	return contents.Defaults().Complete().Kubernetes
}

// find returns the first image of a program that has its usual repository and a version, or "".
// A bundle has the cluster's own images before those of its workloads.
func (c Contents) find(program string) string {
	repository, _, _ := strings.Cut(release.FirstDefaults.Image(program), ":")
	for _, name := range c {
		if strings.HasPrefix(name, repository+":") && config.ImageVersion(name) != nil {
			return name
		}
	}
	return ""
}

// Check warns of the programs of a config that are neither in the bundle nor among the images that
// a node has besides. One warning covers all of Kubernetes's programs that have the same tag.
func (c Contents) Check(cfg *config.Config, besides []string, findings *config.Findings) {
	available := slices.Concat(c, besides)
	var warnedTags []string
	for _, image := range cfg.Images() {
		// A name that does not parse has been refused.
		ref, err := reference.ParseDockerRef(image.Image)
		if err != nil || slices.Contains(available, ref.String()) {
			continue
		}
		if tag := config.ImageTag(image.Image); image.IsKubernetes() {
			if slices.Contains(warnedTags, tag) {
				continue
			}
			warnedTags = append(warnedTags, tag)
		}
		findings.Warn(image.Field, "the bundle lacks %s, so it must be pulled; without a registry, %s", image.Image, c.remedy(image))
	}
}

func (c Contents) remedy(missing config.ProgramImage) string {
	const rebuild = "make a bundle for this config with 'thole bundle build --config'"
	switch other := c.find(missing.Program); {
	case other == "":
		return rebuild
	case missing.IsKubernetes() && missing.Named:
		return "use the bundle's version, as in 'talosctl gen config --kubernetes-version " + config.ImageVersion(other).String() + "', or " + rebuild
	default:
		return "set this field to the bundle's " + other + ", or " + rebuild
	}
}
