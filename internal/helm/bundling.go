package helm

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart/common"
	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	releasev1 "helm.sh/helm/v4/pkg/release/v1"

	"github.com/tholepin/thole/internal/bundle"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/render"
)

// ReadCharts reads the files of packaged charts, for a bundle.
func ReadCharts(files []string) (charts []bundle.Chart, err error) {
	for _, file := range files {
		if info, err := os.Stat(file); err == nil && (!info.Mode().IsRegular() || info.Size() > bundle.MaxChartSize) {
			return nil, fmt.Errorf("read the chart %s: it must be a file of at most %d MiB, as 'helm package' writes it", file, bundle.MaxChartSize>>20)
		}
		archive, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("read the chart: %w", err)
		}
		contents, err := parse(archive)
		if err != nil {
			return nil, fmt.Errorf("read the chart %s: %w", file, err)
		}
		charts = append(charts, bundle.Chart{Name: contents.Name(), Version: contents.Metadata.Version, Archive: archive})
	}
	return charts, nil
}

// AddCharts fetches those of a config's charts that are not among the given ones, and returns all.
// It adds to needs the images that each one names with its values.
func AddCharts(ctx context.Context, needs *bundle.Needs, charts []bundle.Chart) ([]bundle.Chart, error) {
	for _, wanted := range needs.Charts {
		spec, archive, err := wanted.Spec, []byte(nil), error(nil)
		if at := slices.IndexFunc(charts, func(chart bundle.Chart) bool { return chart.Is(spec.Name(), spec.Version) }); at >= 0 {
			archive = charts[at].Archive
		} else {
			archive, err = fetch(ctx, bundle.AccessOf(needs.Config, true), spec)
			charts = append(charts, bundle.Chart{Name: spec.Name(), Version: spec.Version, Archive: archive})
		}
		contents, err := open(spec, archive, err)
		if err != nil {
			return nil, fmt.Errorf("HelmChart %s: %w", wanted.Name, err)
		}
		images, err := imagesOf(ctx, wanted, contents, config.ImageTag(needs.Config.Kubelet.Image))
		if err != nil {
			return nil, fmt.Errorf("find the images of HelmChart %s: %w", wanted.Name, err)
		}
		needs.Images = append(needs.Images, images...)
	}
	return charts, nil
}

// imagesOf renders a chart as "helm template" does.
func imagesOf(ctx context.Context, wanted render.HelmChart, contents *chartv2.Chart, kubernetes string) (images []render.Image, err error) {
	run := action.NewInstall(action.NewConfiguration())
	run.ReleaseName, run.Namespace, run.DryRunStrategy = wanted.Release(), wanted.Spec.Namespace, action.DryRunClient
	if run.KubeVersion, err = common.ParseKubeVersion(kubernetes); err != nil {
		return nil, err
	}
	result, err := run.RunWithContext(ctx, contents, wanted.Spec.Values)
	if err != nil {
		return nil, err
	}
	rendered := result.(*releasev1.Release) // A chart of this type gives no other.
	text := rendered.Manifest
	for _, hook := range rendered.Hooks {
		if !slices.Contains(hook.Events, releasev1.HookTest) {
			text += "\n---\n" + hook.Manifest
		}
	}
	if text == "" {
		return nil, nil
	}
	manifest, err := render.ExtraManifest(k8s.ExtraManifest{}, []byte(text))
	return manifest.Images(), err
}
