package manifests

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// Render works out which objects the config wants. No manifest waits for the
// download of another.
func Render(disk *store.Store, timing Timing) reconcile.Controller {
	own := &sources{cache: disk.Path("manifests")}
	failures := &diagnostics{after: timing.DiagnosticAfter}
	return reconcile.Controller{
		Name:    "manifests",
		Inputs:  resources.NodeAnd(resources.ConfigInTryMode),
		Outputs: []resources.Ref{resources.BootstrapManifestsConfig, resources.ExtraManifestsConfig, resources.WantedManifests, resources.Diagnostics},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			// Try mode may begin or end between any two reads.
			tryMode := resources.ConfigInTryMode.Get(p) != nil
			node := resources.ControlPlane(p)
			tryMode = tryMode || resources.ConfigInTryMode.Get(p) != nil
			if node == nil {
				return own.removeAll()
			}
			bootstrap, findings := node.BootstrapConfig()
			if err := findings.Err(); err != nil {
				return err
			}
			resources.BootstrapManifestsConfig.Put(p, bootstrap.BootstrapManifestsConfigSpec)
			resources.ExtraManifestsConfig.Put(p, node.ExtraManifestsConfig())

			key := cmp.Or(node.Cluster.Secret, node.Cluster.Token)
			var all []manifest
			for _, builtin := range render.BootstrapManifests(bootstrap, node.Secrets()) {
				all = append(all, manifest{id: builtin.ID, builtin: true, objects: withDigests(builtin.Objects, key)})
			}
			all = append(all, own.load(p, node.Model, key)...)
			if slices.ContainsFunc(all, manifest.hasHelmChart) {
				definition := render.HelmChartCRD()
				all = append(all, manifest{id: definition.ID, builtin: true, objects: withDigests(definition.Objects, key)})
			}
			set := merge(node.Name(), all)
			if tryMode {
				set.NoPruneReason = "the config is in try mode"
			} else {
				p.Unfinished(own.removeUnused(node.Model))
			}
			resources.WantedManifests.Put(p, set)

			var problems []problem
			for _, m := range all {
				p.Unfinished(m.err)
				if m.err != nil && !reconcile.IsWaiting(m.err) {
					problems = append(problems, problem{id: m.id, text: m.err.Error()})
				}
			}
			failures.publish(p, "manifest-sources", problems)
			return nil
		},
	}
}

// manifest has its objects, or the reason why they could not be read.
type manifest struct {
	id      string
	builtin bool
	objects []resources.WantedObject
	err     error
}

// hasHelmChart decides whether the cluster gets that CRD. One with no chart is spared its cost.
func (m manifest) hasHelmChart() bool {
	return slices.ContainsFunc(m.objects, func(wanted resources.WantedObject) bool { return render.IsHelmChart(wanted.Object) })
}

// merge joins the manifests in the order of their IDs. If two define one object, the
// first counts, as it does in Talos.
func merge(node string, all []manifest) resources.ManifestSet {
	all = slices.SortedStableFunc(slices.Values(all), func(a, b manifest) int { return strings.Compare(a.id, b.id) })
	set, positions := resources.ManifestSet{Node: node}, map[ref]int{}
	for _, m := range all {
		if m.err != nil {
			set.NoPruneReason = cmp.Or(set.NoPruneReason, "manifest "+m.id+" is not at hand")
			continue
		}
		// URLs may differ only in what an ID leaves out.
		id := m.id
		for n := 2; slices.Contains(set.Manifests, id); n++ {
			id = fmt.Sprintf("%s#%d", m.id, n)
		}
		set.Manifests = append(set.Manifests, id)

		for _, object := range m.objects {
			key := refOf(object).scoped(true)
			if i, repeated := positions[key]; repeated {
				set.Objects[i].IgnoredIn = append(set.Objects[i].IgnoredIn, id)
				continue
			}
			positions[key] = len(set.Objects)
			object.Manifest, object.Builtin = id, m.builtin
			set.Objects = append(set.Objects, object)
		}
	}
	return set
}
