// Package manifests puts the cluster's built-in objects, and the config's own,
// into Kubernetes.
//
// Every control plane does so. An object is only created, never changed, so they
// cannot fight; one that the API server rejects holds back no other.
package manifests

import (
	"context"
	"fmt"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"

	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// Render publishes the manifests.
func Render() reconcile.Controller {
	return reconcile.Controller{
		Name:    "manifests",
		Inputs:  resources.NodeAnd(),
		Outputs: []resources.Ref{resources.BootstrapManifestsConfig, resources.ExtraManifestsConfig, resources.Manifests},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			node := resources.ControlPlane(p)
			if node == nil {
				return nil
			}
			bootstrap, findings := node.BootstrapConfig()
			if err := findings.Err(); err != nil {
				return err
			}
			extra := node.ExtraManifestsConfig()
			resources.BootstrapManifestsConfig.Put(p, bootstrap.BootstrapManifestsConfigSpec)
			resources.ExtraManifestsConfig.Put(p, extra)

			all := render.BootstrapManifests(bootstrap, node.Secrets())
			for _, given := range extra.ExtraManifests {
				if given.URL != "" {
					continue
				}
				manifest, err := render.ExtraManifest(given, []byte(given.InlineManifest))
				if err != nil {
					p.Unfinished(fmt.Errorf("read manifest %s: %w", given.Name, err))
					continue
				}
				all = append(all, manifest)
			}
			for _, manifest := range all {
				var spec k8s.ManifestSpec
				for _, object := range manifest.Objects {
					spec.Items = append(spec.Items, k8s.SingleManifest{Object: object})
				}
				resources.Manifests.ID(manifest.ID).Put(p, spec)
			}
			return nil
		},
	}
}
