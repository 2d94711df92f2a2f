package bundle

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/log"
	"github.com/containerd/platforms"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/sirupsen/logrus"

	"github.com/tholepin/thole/internal/host/pullfault"
)

// puller copies images from registries byte for byte, so that they keep their digests.
// It uses containerd's resolver, so that mirrors behave as they do on a node.
type puller struct {
	platform  v1.Platform
	transport http.RoundTripper
}

func (p puller) pull(ctx context.Context, c component) (image, error) {
	ctx = silenced(ctx)
	from, root, err := resolve(ctx, registryAccess{AccessOf(c.config, true), p.transport}, cmp.Or(c.source, c.name))
	var img image
	if err == nil {
		img, err = from.image(ctx, root, oci.Platform{OS: p.platform.OS, Architecture: p.platform.Architecture, Variant: p.platform.Variant})
	}
	if err != nil {
		return image{}, &pullfault.Error{Image: from.name, Err: err}
	}
	return img, nil
}

// silenced quiets the resolver, which logs each mirror that it skips.
func silenced(ctx context.Context) context.Context {
	return log.WithLogger(ctx, logrus.NewEntry(&logrus.Logger{Level: logrus.PanicLevel, Out: io.Discard}))
}

// resolve finds the manifest or index that a name stands for.
func resolve(ctx context.Context, access registryAccess, name string) (repository, oci.Descriptor, error) {
	from, resolver := repository{name: name}, docker.NewResolver(docker.ResolverOptions{Hosts: access.hosts})
	_, root, err := resolver.Resolve(ctx, name)
	if err == nil {
		from.Fetcher, err = resolver.Fetcher(ctx, name)
	}
	return from, root, err
}

// repository fetches the blobs of one image from a registry.
type repository struct {
	remotes.Fetcher
	name string
}

// image reads an image's manifest and config. Its layers are fetched only when the
// bundle stores them.
func (r repository) image(ctx context.Context, root oci.Descriptor, platform oci.Platform) (image, error) {
	if images.IsIndexType(root.MediaType) {
		var index oci.Index
		if _, err := r.read(ctx, root, &index); err != nil {
			return image{}, err
		}
		chosen, err := chooseManifest(index, platform)
		if err != nil {
			return image{}, err
		}
		return r.image(ctx, chosen, platform)
	}

	var (
		manifest oci.Manifest
		settings oci.Image
	)
	raw, err := r.read(ctx, root, &manifest)
	if err != nil {
		return image{}, err
	}
	if _, err := r.read(ctx, manifest.Config, &settings); err != nil {
		return image{}, err
	}
	// A registry serves a single-platform image whichever platform was asked for.
	if settings.OS != platform.OS || settings.Architecture != platform.Architecture {
		return image{}, fmt.Errorf("it is for %s/%s, not %s", settings.OS, settings.Architecture, platforms.Format(platform))
	}

	var result image
	if result.manifest, err = measure(types.MediaType(root.MediaType), bytesContent(raw)); err != nil {
		return image{}, err
	}
	for _, part := range append([]oci.Descriptor{manifest.Config}, manifest.Layers...) {
		digest, err := v1.NewHash(part.Digest.String())
		if err != nil {
			return image{}, err
		}
		result.parts = append(result.parts, blob{v1.Descriptor{Digest: digest, Size: part.Size}, r.content(ctx, part)})
	}
	return result, nil
}

// chooseManifest picks from an index the manifest that containerd would, but only
// among those of exactly this architecture.
func chooseManifest(index oci.Index, platform oci.Platform) (oci.Descriptor, error) {
	var best *oci.Descriptor
	runs := platforms.Only(platform)
	for _, entry := range index.Manifests {
		if has := entry.Platform; has != nil && has.Architecture == platform.Architecture && runs.Match(*has) && (best == nil || runs.Less(*has, *best.Platform)) {
			best = &entry
		}
	}
	if best == nil {
		return oci.Descriptor{}, fmt.Errorf("it has no variant for %s", platforms.Format(platform))
	}
	return *best, nil
}

// read decodes a blob of JSON, and returns its bytes.
func (r repository) read(ctx context.Context, what oci.Descriptor, into any) ([]byte, error) {
	text, err := r.verified(ctx, what, docker.MaxManifestSize)
	if err != nil {
		return nil, err
	}
	return text, json.Unmarshal(text, into)
}

// verified returns a blob that matches its digest.
func (r repository) verified(ctx context.Context, what oci.Descriptor, limit int64) ([]byte, error) {
	if err := what.Digest.Validate(); err != nil {
		return nil, fmt.Errorf("it is not a container image: %w", err)
	}
	body, err := r.Fetch(ctx, what)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, limit))
	if err == nil && what.Digest.Algorithm().FromBytes(data) != what.Digest {
		return nil, fmt.Errorf("the registry's content does not match the digest %s", what.Digest)
	}
	return data, err
}

// content streams a blob without verifying it; archive.store checks the digest.
func (r repository) content(ctx context.Context, what oci.Descriptor) content {
	return func(w io.Writer) error {
		body, err := r.Fetch(ctx, what)
		if err == nil {
			defer body.Close()
			_, err = io.Copy(w, faultReader{body, r.name})
		}
		return err
	}
}

// faultReader wraps read errors as pull failures, to tell them from errors in writing
// the bundle.
type faultReader struct {
	io.Reader
	image string
}

func (r faultReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && err != io.EOF {
		err = &pullfault.Error{Image: r.image, Err: err}
	}
	return n, err
}
