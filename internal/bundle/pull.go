package bundle

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// PullError says that a registry did not give an image.
type PullError struct {
	Image string
	Err   error
}

func (e *PullError) Error() string { return fmt.Sprintf("pull image %s: %v", e.Image, e.Err) }

func (e *PullError) Unwrap() error { return e.Err }

// puller takes images from registries byte for byte, so that they keep their digests.
type puller struct {
	platform  v1.Platform
	transport http.RoundTripper
}

func (p puller) pull(ctx context.Context, c component) (image, error) {
	source := cmp.Or(c.source, c.name)
	img, err := p.fetch(ctx, source)
	if err != nil {
		return image{}, &PullError{Image: source, Err: err}
	}
	return img, nil
}

// fetch reads an image's manifest and config. Layers are read as they are stored.
func (p puller) fetch(ctx context.Context, source string) (image, error) {
	ref, err := name.ParseReference(source)
	if err != nil {
		return image{}, err
	}
	options := []remote.Option{
		remote.WithContext(ctx),
		remote.WithPlatform(p.platform),
		remote.WithAuthFromKeychain(authn.DefaultKeychain),
	}
	if p.transport != nil {
		options = append(options, remote.WithTransport(p.transport))
	}
	img, err := remote.Image(ref, options...)
	if err != nil {
		return image{}, err
	}
	// Only an index is matched against the platform; a lone manifest comes whatever it is for.
	config, err := img.ConfigFile()
	if err != nil {
		return image{}, err
	}
	if config.OS != p.platform.OS || config.Architecture != p.platform.Architecture {
		return image{}, fmt.Errorf("it is for %s/%s, not %s", config.OS, config.Architecture, p.platform)
	}
	return blobsOf(img)
}

func blobsOf(img v1.Image) (image, error) {
	mediaType, err := img.MediaType()
	if err != nil {
		return image{}, err
	}
	raw, err := img.RawManifest()
	if err != nil {
		return image{}, err
	}
	var result image
	if result.manifest, err = measure(mediaType, bytesContent(raw)); err != nil {
		return image{}, err
	}
	manifest, err := img.Manifest()
	if err != nil {
		return image{}, err
	}
	for _, part := range append([]v1.Descriptor{manifest.Config}, manifest.Layers...) {
		result.parts = append(result.parts, blob{part, remoteContent(img, part.Digest)})
	}
	return result, nil
}

func remoteContent(img v1.Image, digest v1.Hash) content {
	return func(w io.Writer) error {
		layer, err := img.LayerByDigest(digest)
		if err != nil {
			return err
		}
		body, err := layer.Compressed()
		if err != nil {
			return err
		}
		defer body.Close()
		_, err = io.Copy(w, body)
		return err
	}
}
