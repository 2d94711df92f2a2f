// Package bundle writes offline image bundles.
//
// A bundle is one uncompressed tar in the OCI image layout, for one platform, that
// containerd imports as it is. Its images are pulled from registries, or assembled
// from a folder of binaries where no registry can be reached. Helm charts are files
// beside the images, which containerd passes over.
//
// The output file is either whole or untouched, and the same inputs give the same
// bytes. An assembled image is labelled as such, and never carries a version other
// than the one its program reports.
//
// Docker's archive format was rejected: it drops the manifests, and with them the
// digests by which pods may name an image.
package bundle

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/tholepin/thole/internal/cluster/addon"
	"github.com/tholepin/thole/internal/host/command"
)

// Options says what goes into a bundle. The zero value pulls the images that
// Thole is tested with, for Linux on this machine's architecture.
type Options struct {
	// KubernetesVersion may have a leading "v". If empty, it is that of the Binaries, or else the default.
	KubernetesVersion string
	// Needs, if any, replace the default images and KubernetesVersion.
	Needs []Needs
	// Binaries, if set, is the folder from which the cluster's images are assembled.
	Binaries string
	// Addons are those whose images are added.
	Addons addon.Choices
	// Charts are the Helm charts that it carries besides its images.
	Charts []Chart
	// Extra images are always pulled, with the registry settings of the first of Needs.
	Extra []string
	// Include are other bundles, whose images are added as they are.
	Include []string
	// Platform is "linux/ARCH" or "linux/ARCH/VARIANT".
	Platform string
	// Transport, if set, carries the requests to registries.
	Transport http.RoundTripper
	// Progress, if set, is called with each image's name as work on it starts.
	Progress func(name string)
}

// Build writes a bundle to the file output, replacing it atomically.
func Build(ctx context.Context, output string, opts Options) error {
	return build(ctx, output, opts, func(ctx context.Context, file, flag string) (string, error) { return command.Query(ctx, file, flag) })
}

func build(ctx context.Context, output string, opts Options, run runner) error {
	platform, err := parsePlatform(opts.Platform)
	if err != nil {
		return err
	}
	if opts.Binaries != "" && (runtime.GOOS != platform.OS || runtime.GOARCH != platform.Architecture) {
		return fmt.Errorf("assemble images for %s on %s/%s: the programs must run here to report their versions",
			platform, runtime.GOOS, runtime.GOARCH)
	}
	folder := assembler{folder: opts.Binaries, platform: platform, run: run}
	if opts.Binaries != "" && opts.KubernetesVersion == "" && len(opts.Needs) == 0 {
		if opts.KubernetesVersion, err = folder.kubernetesVersion(ctx); err != nil {
			return err
		}
	}
	components, err := plan(opts)
	if err != nil {
		return err
	}
	registries := puller{platform: platform, transport: opts.Transport}

	return writeArchive(ctx, output, func(a *archive) error {
		for _, c := range components {
			if opts.Progress != nil {
				opts.Progress(c.name)
			}
			obtain := registries.pull
			if opts.Binaries != "" && c.program != "" {
				obtain = folder.assemble
			}
			img, err := obtain(ctx, c)
			if err != nil {
				return err
			}
			if err := a.add(c.name, platform, img); err != nil {
				return fmt.Errorf("add image %s: %w", c.name, err)
			}
		}
		return a.addFiles(opts, platform)
	})
}

// addFiles adds what is copied as it is: the charts, and other bundles.
func (a *archive) addFiles(opts Options, platform v1.Platform) error {
	for _, chart := range opts.Charts {
		if err := a.addChart(chartFile(chart.Name, chart.Version), chart.Archive); err != nil {
			return err
		}
	}
	for _, file := range opts.Include {
		if err := a.include(file, platform); err != nil {
			return fmt.Errorf("include %s: %w", file, err)
		}
	}
	return nil
}

func parsePlatform(text string) (v1.Platform, error) {
	parts := strings.Split(cmp.Or(text, "linux/"+runtime.GOARCH), "/")
	if len(parts) < 2 || len(parts) > 3 || parts[0] != "linux" || slices.Contains(parts, "") {
		return v1.Platform{}, fmt.Errorf("parse platform %q: want linux/ARCH, such as linux/arm64", text)
	}
	platform := v1.Platform{OS: parts[0], Architecture: parts[1]}
	if len(parts) == 3 {
		platform.Variant = parts[2]
	}
	return platform, nil
}
