package machineconfig

import (
	"cmp"
	"context"

	"github.com/tholepin/thole/internal/bundle"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/config/settings"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/render"
)

// Versions is what, besides its config, has a say in the versions that a node runs and reports.
// Any field may be empty.
type Versions struct {
	Talos settings.TalosVersion
	// Bundle is the file of the node's bundle.
	Bundle string
	// Images lists the images that containerd has, or none if it does not run.
	Images func(context.Context) []string
	// Cluster returns the version of Kubernetes that a config's cluster runs, or "" if it does not answer.
	Cluster func(context.Context, *config.Model) string
}

// setDefaults decides which images run where a new config names none. A node that is part of a
// cluster keeps those that it has, whatever this release of Thole would choose.
func (m *Manager) setDefaults(ctx context.Context, cfg *config.Config) {
	// A standalone kubelet never joins, and runs its pods from the start.
	if m.stored != nil && (m.hasJoined(m.stored.Model) || m.stored.Model.Kubelet.SkipRegistration) {
		cfg.KeepDefaults(m.stored.Defaults())
		return
	}
	offered := m.bundle().Defaults()
	if cfg.NamedKubernetes() == "" && m.Versions.Cluster != nil {
		// The cluster may have been founded with the same config, by a release with another default.
		offered.Kubernetes = cmp.Or(m.Versions.Cluster(ctx, cfg.Model), offered.Kubernetes)
	}
	cfg.ChooseDefaults(offered)
}

// bundle returns nil if the node has no bundle that can be listed. Its import reports a fault.
func (m *Manager) bundle() bundle.Contents {
	contents, _ := bundle.ReadContents(m.Versions.Bundle)
	return contents
}

func (m *Manager) checkVersions(ctx context.Context, cfg *config.Config, findings *config.Findings) {
	if pinned, ok := m.Versions.Talos.Pinned(); ok {
		render.CheckPinnedTalos(cfg, pinned, findings)
	}
	if m.Versions.Bundle == "" {
		return
	}
	var present []string
	if m.Versions.Images != nil {
		present = m.Versions.Images(ctx)
	}
	// The file may have been deleted since its import.
	if contents := m.bundle(); len(contents)+len(present) > 0 {
		contents.Check(cfg, present, findings)
	}
}

// TalosWarnings returns what is wrong with the pinned version of Talos, for the active config.
func (m *Manager) TalosWarnings() []string {
	var findings config.Findings
	pinned, ok := m.Versions.Talos.Pinned()
	if cfg := m.published.Load(); ok && cfg != nil {
		render.CheckPinnedTalos(cfg, pinned, &findings)
	}
	return findings.Warnings()
}

// TalosTag returns the version of Talos that the node reports. It does not wait for an apply.
func (m *Manager) TalosTag() string {
	if pinned, ok := m.Versions.Talos.Pinned(); ok {
		return pinned.Tag
	}
	if cfg := m.published.Load(); cfg != nil {
		return render.Talos(cfg).Tag
	}
	return release.TalosTag
}
