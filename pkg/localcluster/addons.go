//go:build linux

package localcluster

import (
	"fmt"
	"slices"

	"github.com/tholepin/thole/internal/bundle"
	"github.com/tholepin/thole/internal/cluster/addon"
)

// chooseAddons reads the options' add-ons, and refuses those whose images the nodes cannot get.
func chooseAddons(o Options) (addon.Choices, error) {
	choices, err := addon.Parse(o.Addons...)
	if err == nil && choices.Find(addon.Ingress) != nil && choices.Find(addon.LoadBalancer) == nil {
		choices, err = choices.With(addon.LoadBalancer)
	}
	// A patch may name a mirror on this machine.
	if err != nil || !o.Offline || len(o.Patches)+len(o.ControlPlanePatches)+len(o.WorkerPatches) > 0 {
		return choices, err
	}
	contents, err := bundle.ReadContents(o.Bundle)
	if err != nil {
		return choices, nil // The nodes also import archives of other forms.
	}
	for _, choice := range choices {
		for _, image := range choice.Images {
			if !slices.Contains(contents, image.Name()) {
				return nil, fmt.Errorf("the add-on %s needs %s, which offline nodes cannot pull; add it to the bundle with 'thole bundle build --addon %[1]s'", choice.Name, image.Name())
			}
		}
	}
	return choices, nil
}
