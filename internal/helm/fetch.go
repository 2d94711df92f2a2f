package helm

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strings"
	"time"

	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"sigs.k8s.io/yaml"

	"github.com/tholepin/thole/internal/bundle"
	"github.com/tholepin/thole/internal/host/download"
	"github.com/tholepin/thole/internal/render"
)

const (
	fetchTimeout = 2 * time.Minute
	maxIndexSize = 64 << 20
)

// load returns a chart: from the bundle if that has it, and else from its repository or registry.
func (s Source) load(ctx context.Context, spec render.HelmChartSpec) (*chartv2.Chart, error) {
	archive, err := bundle.ReadChart(s.Bundle, spec.Name(), spec.Version)
	if errors.Is(err, bundle.ErrAbsent) || errors.Is(err, fs.ErrNotExist) {
		archive, err = fetch(ctx, s.Access, spec)
	}
	return open(spec, archive, err)
}

// open reads the archive that was got for a spec, unless getting it failed.
func open(spec render.HelmChartSpec, archive []byte, err error) (*chartv2.Chart, error) {
	var contents *chartv2.Chart
	if err == nil {
		contents, err = parse(archive)
	}
	if err == nil && !(bundle.Chart{Name: contents.Name(), Version: contents.Metadata.Version}).Is(spec.Name(), spec.Version) {
		err = fmt.Errorf("its archive has the chart %s %s", contents.Name(), contents.Metadata.Version)
	}
	if err != nil {
		return nil, fmt.Errorf("get the chart %s %s: %w", spec.Chart, spec.Version, err)
	}
	return contents, nil
}

func parse(archive []byte) (*chartv2.Chart, error) {
	contents, err := loader.LoadArchive(bytes.NewReader(archive))
	if err != nil {
		return nil, fmt.Errorf("it is not a chart as 'helm package' writes it: %w", err)
	}
	if contents.Metadata.Type == "library" {
		return nil, errors.New("it is a library, which cannot be installed")
	}
	for _, wanted := range contents.Metadata.Dependencies {
		if !slices.ContainsFunc(contents.Dependencies(), func(inner *chartv2.Chart) bool { return inner.Name() == wanted.Name }) {
			return nil, fmt.Errorf("it lacks its dependency %s; package it with --dependency-update", wanted.Name)
		}
	}
	return contents, nil
}

func fetch(ctx context.Context, access bundle.Access, spec render.HelmChartSpec) ([]byte, error) {
	switch {
	case spec.Reference() != "":
		return fromRegistry(ctx, access, spec.Reference())
	case spec.Repository != "":
		return fromRepository(ctx, access, spec)
	default:
		return nil, errors.New("it is not in the bundle, and spec.repository is not set")
	}
}

func fromRegistry(ctx context.Context, access bundle.Access, name string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	return bundle.PullChart(ctx, access, name)
}

// index is the part of a repository's index.yaml that is needed. Helm's own reader takes only files.
type index struct {
	Entries map[string][]indexEntry `json:"entries"`
}

type indexEntry struct {
	Version string   `json:"version"`
	URLs    []string `json:"urls"`
	Digest  string   `json:"digest"`
}

func fromRepository(ctx context.Context, access bundle.Access, spec render.HelmChartSpec) ([]byte, error) {
	get := func(address *url.URL, limit int) ([]byte, error) {
		return download.Request{URL: address.String(), Env: access.Env, Roots: access.TrustedRoots, MaxSize: limit, Timeout: fetchTimeout}.Get(ctx)
	}
	repository, _ := url.Parse(spec.Repository) // Check has parsed it.
	indexURL := repository.JoinPath("index.yaml")
	text, err := get(indexURL, maxIndexSize)
	if err != nil {
		return nil, fmt.Errorf("download index.yaml: %w", err)
	}
	var listed index
	if yaml.Unmarshal(text, &listed) != nil || listed.Entries == nil {
		return nil, errors.New("the server's index.yaml is not that of a Helm repository")
	}
	versions := listed.Entries[spec.Chart]
	at := slices.IndexFunc(versions, func(entry indexEntry) bool {
		return bundle.Chart{Name: spec.Chart, Version: entry.Version}.Is(spec.Chart, spec.Version) && len(entry.URLs) > 0
	})
	if len(versions) == 0 {
		return nil, errors.New("the repository has no chart of that name")
	} else if at < 0 {
		return nil, fmt.Errorf("the repository lacks that version; the first that it lists is %s", versions[0].Version)
	}

	entry := versions[at]
	if name, inRegistry := strings.CutPrefix(entry.URLs[0], "oci://"); inRegistry {
		return fromRegistry(ctx, access, name)
	}
	address, err := indexURL.Parse(entry.URLs[0])
	if err != nil {
		return nil, errors.New("the repository lists it with something that is not a URL")
	}
	// The repository's login goes to the repository alone.
	if address.Scheme == repository.Scheme && address.Host == repository.Host {
		address.User = repository.User
	}
	archive, err := get(address, bundle.MaxChartSize)
	if digest := strings.TrimPrefix(entry.Digest, "sha256:"); err == nil && digest != "" && digest != fmt.Sprintf("%x", sha256.Sum256(archive)) {
		return nil, errors.New("its archive does not match the digest in the repository's index.yaml")
	}
	return archive, err
}
