package machineconfig

import (
	"cmp"
	"fmt"
	"time"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/render/preview"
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
	render.CheckAddresses(current, next, plan, h.dependencies(request), &findings)
	if current == nil {
		return cfg, plan, cfg.Locate(findings)
	}

	step := render.Transition{Current: *current, Next: next, Joined: h.joined(*current, request.When), EtcdImage: h.servedEtcdImage()}
	checkStep(step, request.Senders, &findings)

	// The stored config may differ from the one that runs, and returns with the next boot.
	step.Current.Model = h.stored.Model
	var fromStored config.Findings
	checkStep(step, request.Senders, &fromStored)
	if request.When == resources.OnTrial {
		render.CheckReversible(step.Current, next, &fromStored)
	}
	findings.Add(fromStored.Refusals()...)
	return cfg, plan, cfg.Locate(findings)
}

func checkStep(step render.Transition, senders []resources.Sender, findings *config.Findings) {
	step.Check(findings)
	for i, sender := range senders {
		whose := "your own certificate"
		if i > 0 {
			whose = "the control plane that forwarded this call"
		}
		step.CheckClient(sender.Chain, whose, time.Now(), findings)
	}
}

// joined reports whether the node is part of a running cluster, or may be by the
// time that a config of this mode takes effect or ends. In doubt it is.
func (h *Holder) joined(current render.Node, when resources.When) bool {
	if current.ControlPlane == nil {
		return when != resources.Now || files.Exists(paths.KubeletClientCert)
	}
	switch membership := resources.EtcdMembership.Get(h.view); {
	case membership == nil, membership.Recovering:
		return true
	case membership.Left:
		return false
	default:
		return when != resources.Now || membership.Origin != nil
	}
}

// dependencies returns the addresses, besides the host's, that the node must keep reaching.
func (h *Holder) dependencies(request resources.ApplyRequest) []render.Dependency {
	var all []render.Dependency
	for _, member := range resources.Members.List(h.view) {
		for _, addr := range member.Spec.Addresses {
			all = append(all, render.Dependency{Address: addr, Role: "an address of the node " + member.ID})
		}
	}
	// A node that forwards a call may do so from a shared address, so only the client counts.
	if len(request.Senders) > 0 {
		all = append(all, render.Dependency{Address: request.Senders[0].Address, Role: "the address that you are calling from"})
	}
	return all
}

func (h *Holder) describe(cfg *config.Config, plan *render.Plan) (string, error) {
	if h.active == nil {
		return "The config is valid.", nil
	}
	diff, err := preview.ConfigDiff(h.active.Text, cfg.Text)
	if err != nil {
		return "", fmt.Errorf("compare the configs: %w", err)
	}
	// A rejected change never came to run, so to undo it restarts nothing.
	before, _ := resources.Node(h.view).Plan()
	changes, err := preview.Compare(before, plan)
	return changes.Summary() + "\nConfig diff:\n\n" + cmp.Or(diff, "No changes."), err
}
