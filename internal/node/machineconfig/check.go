package machineconfig

import (
	"cmp"
	"fmt"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/preview"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

func (h *Holder) check(request resources.ApplyRequest) (*config.Config, *render.Plan, config.Findings) {
	current, host := h.current(), *resources.HostFacts.Get(h.view)
	cfg, plan, findings := render.Load(request.Text, host)
	if cfg == nil {
		return nil, nil, findings
	}

	next := render.Node{Model: cfg.Model, Host: host}
	for _, conflict := range h.conflicts {
		conflict(current, next, &findings)
	}
	if current != nil {
		render.CheckTransition(*current, next, &findings)
		if image := h.servedEtcdImage(); image != "" {
			render.CheckData(*current, next, image, &findings)
		}
	}
	if request.When == resources.OnTrial {
		render.CheckReversible(render.Node{Model: h.stored.Model, Host: host}, next, &findings)
	}
	return cfg, plan, cfg.Locate(findings)
}

func (h *Holder) describe(cfg *config.Config, plan *render.Plan) (string, error) {
	if h.active == nil {
		return "The config is valid.", nil
	}
	diff, err := preview.ConfigDiff(h.active.Text, cfg.Text)
	if err != nil {
		return "", fmt.Errorf("compare the configs: %w", err)
	}
	before, _ := h.current().Plan()
	changes, err := preview.Compare(before, plan)
	return changes.Summary() + "\nConfig diff:\n\n" + cmp.Or(diff, "No changes."), err
}
