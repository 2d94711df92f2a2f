package bundle

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/download"
	"github.com/tholepin/thole/internal/render"
)

const downloadTimeout = 2 * time.Minute

// Needs are the images that a machine config uses. They are pulled with its registry settings.
type Needs struct {
	Config *config.Model
	Images []render.Image
	// Charts are its HelmCharts. Their images are known only once they are fetched.
	Charts []render.HelmChart
}

// NeedsOf lists the images of a config. It downloads the manifests that the config
// gives by URL, to include their images too.
func NeedsOf(ctx context.Context, model *config.Model, plan *render.Plan) (Needs, error) {
	needs := Needs{Config: model, Images: plan.Images()}
	manifests := slices.Clone(plan.Manifests)
	for _, given := range plan.Downloads {
		text, err := download.Request{
			URL: given.URL, Headers: given.ExtraHeaders, Env: model.Env, Roots: model.TrustedRoots, MaxSize: render.MaxManifestSize, Timeout: downloadTimeout,
		}.Get(ctx)
		var manifest render.Manifest
		if err == nil {
			manifest, err = render.ExtraManifest(given.ExtraManifest, text)
		}
		if err != nil {
			return Needs{}, fmt.Errorf("find the images of %s: %w", given.Field, err)
		}
		needs.Images, manifests = append(needs.Images, manifest.Images()...), append(manifests, manifest)
	}
	for _, manifest := range manifests {
		charts, err := manifest.HelmCharts()
		if err != nil {
			return Needs{}, fmt.Errorf("manifest %s: %w", manifest.ID, err)
		}
		needs.Charts = append(needs.Charts, charts...)
	}
	return needs, nil
}

// AlwaysPulled returns the images that a bundle cannot make available offline, because
// a pod's pull policy asks a registry for them anyway.
func (n Needs) AlwaysPulled() []string {
	var names []string
	for _, image := range n.Images {
		if image.AlwaysPulled && !slices.Contains(names, image.Name) {
			names = append(names, image.Name)
		}
	}
	return names
}
