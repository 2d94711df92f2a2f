package bundle

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

const (
	// MaxChartSize is the most bytes that a chart's archive may have.
	MaxChartSize = 16 << 20

	chartFolder    = "charts"
	chartMediaType = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
)

// Chart is a Helm chart, as "helm package" writes it.
type Chart struct {
	Name, Version string
	Archive       []byte
}

func chartFile(name, version string) string {
	return path.Join(chartFolder, name+"-"+strings.TrimPrefix(version, "v")+".tgz")
}

// Is reports whether this is the chart of a name and a version, with or without a leading "v".
func (c Chart) Is(name, version string) bool {
	return chartFile(c.Name, c.Version) == chartFile(name, version)
}

func (a *archive) addChart(file string, chart []byte) error {
	if other, stored := a.charts[file]; stored && bytes.Equal(chart, other) {
		return nil
	} else if stored {
		return fmt.Errorf("add %s: the bundle has another chart of that name and version", file)
	}
	a.charts[file] = chart
	return a.file(file, int64(len(chart)), bytesContent(chart))
}

// ReadChart returns the archive of a chart in a bundle, or ErrAbsent.
func ReadChart(file, name, version string) ([]byte, error) {
	return readEntry(file, chartFile(name, version), MaxChartSize)
}

// PullChart returns the archive of a chart in a registry. It has the same mirrors and logins as an image.
func PullChart(ctx context.Context, access Access, name string) ([]byte, error) {
	ctx = silenced(ctx)
	from, root, err := resolve(ctx, registryAccess{Access: access}, name)
	if err != nil {
		return nil, err
	}
	var manifest oci.Manifest
	if _, err := from.read(ctx, root, &manifest); err != nil {
		return nil, err
	}
	at := slices.IndexFunc(manifest.Layers, func(layer oci.Descriptor) bool { return layer.MediaType == chartMediaType })
	if at < 0 {
		return nil, errors.New("it is not a Helm chart")
	}
	if manifest.Layers[at].Size > MaxChartSize {
		return nil, fmt.Errorf("it is larger than %d MiB", MaxChartSize>>20)
	}
	return from.verified(ctx, manifest.Layers[at], MaxChartSize)
}
