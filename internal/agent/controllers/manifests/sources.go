package manifests

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/download"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const downloadTimeout = 2 * time.Minute

// sources reads the config's own manifests. A URL is fetched once, and from then
// on read from the cache, so what runs changes only when the config does.
type sources struct {
	cache string
	// parsed keeps the objects of each manifest, so that megabytes of YAML are parsed once.
	parsed map[string][]resources.WantedObject
}

func (s *sources) load(p *reconcile.Pass, model *config.Model, key string) []manifest {
	var all []manifest
	parsed := map[string][]resources.WantedObject{}
	for _, given := range model.ControlPlane.Manifests {
		name := digest(key, given.ExtraManifest)
		m := manifest{id: render.ExtraManifestID(given.ExtraManifest), objects: s.parsed[name]}
		if m.objects == nil {
			var read render.Manifest
			read, m.err = s.read(p, model, given.ExtraManifest)
			m.objects = withDigests(read.Objects, key)
		}
		if m.err == nil {
			parsed[name] = m.objects
		}
		all = append(all, m)
	}
	s.parsed = parsed
	return all
}

func (s *sources) read(p *reconcile.Pass, model *config.Model, spec k8s.ExtraManifest) (render.Manifest, error) {
	if spec.URL == "" {
		read, err := render.ExtraManifest(spec, []byte(spec.InlineManifest))
		if err != nil {
			return render.Manifest{}, fmt.Errorf("read manifest %s: %w", read.ID, err)
		}
		return read, nil
	}

	// A copy that cannot be read is replaced like one that is missing.
	file := filepath.Join(s.cache, cacheName(spec))
	if text, err := os.ReadFile(file); err == nil {
		if read, err := render.ExtraManifest(spec, text); err == nil {
			return read, nil
		}
	}
	request := download.Request{
		URL: spec.URL, Headers: spec.ExtraHeaders, Env: model.Env, Roots: model.TrustedRoots,
		MaxSize: render.MaxManifestSize, Timeout: downloadTimeout,
	}
	_, err := p.Go(reconcile.Task{
		Name: file, Key: request, Retry: reconcile.Backoff{First: 500 * time.Millisecond, Longest: time.Minute},
		Work: func(ctx context.Context, _ func()) error { return fetch(ctx, request, spec, file) },
	})
	return render.Manifest{}, reconcile.Until(false, err, "manifest "+render.ExtraManifestID(spec))
}

// fetch downloads a manifest into the cache. It parses the text first, so that an error
// page, such as that of a captive portal, is never cached.
func fetch(ctx context.Context, request download.Request, spec k8s.ExtraManifest, file string) error {
	text, err := request.Get(ctx)
	if err != nil {
		return err
	}
	if _, err := render.ExtraManifest(spec, text); err != nil {
		return err
	}
	if err := files.MakeDir(filepath.Dir(file), files.Access{Mode: 0o700}); err != nil {
		return err
	}
	return files.Write(file, text, files.Private)
}

func cacheName(spec k8s.ExtraManifest) string { return digest("", []any{spec.URL, spec.ExtraHeaders}) }

// removeUnused deletes the cached downloads that the config no longer names.
func (s *sources) removeUnused(model *config.Model) error {
	var used []string
	for _, given := range model.ControlPlane.Manifests {
		if given.URL == "" {
			continue
		}
		name := cacheName(given.ExtraManifest)
		// A download that is under way has a temporary file here.
		if !files.Exists(filepath.Join(s.cache, name)) {
			return nil
		}
		used = append(used, name)
	}
	return files.Prune(s.cache, func(name string) bool { return slices.Contains(used, name) })
}

func (s *sources) removeAll() error {
	s.parsed = nil
	return os.RemoveAll(s.cache)
}
