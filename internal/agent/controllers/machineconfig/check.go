package machineconfig

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/render/preview"
	"github.com/tholepin/thole/internal/resources"
)

func (m *Manager) check(ctx context.Context, request resources.ApplyRequest) (*config.Config, *render.Plan, config.Findings) {
	current, host := m.current(), *resources.HostFacts.Get(m.view)
	cfg, plan, findings := render.LoadWith(request.Text, host, func(cfg *config.Config) { m.setDefaults(ctx, cfg) })
	if cfg == nil {
		return nil, nil, findings
	}
	m.checkVersions(ctx, cfg, &findings)

	next := render.Node{Model: cfg.Model, Host: host}
	for _, conflict := range m.conflicts {
		conflict(current, next, &findings)
	}
	render.CheckAddresses(current, next, plan, m.dependencies(request), &findings)
	if current == nil {
		return cfg, plan, cfg.Locate(findings)
	}

	findings = findings.WithoutRepeats(m.stored)
	step := render.Transition{Current: *current, Next: next, Joined: m.joined(*current, request.When), EtcdImage: m.servedEtcdImage()}
	checkStep(step, request.Senders, &findings)

	// Check the change from the stored config too. In try mode it differs from the active one, and
	// would come back at the next boot.
	step.Current.Model = m.stored.Model
	var fromStored config.Findings
	checkStep(step, request.Senders, &fromStored)
	if request.When == resources.TryMode {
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

// joined reports whether the node is part of a running cluster, or may be by the time a config of
// this mode takes effect or expires. If that is unknown, it returns true.
func (m *Manager) joined(current render.Node, when resources.When) bool {
	if current.ControlPlane == nil {
		return when != resources.Now || files.Exists(paths.KubeletClientCert)
	}
	switch membership := resources.EtcdMembership.Get(m.view); {
	case membership == nil, membership.Recovering:
		return true
	case membership.Left:
		return false
	default:
		return when != resources.Now || membership.Origin != nil
	}
}

// dependencies returns the addresses, besides the host's, that the node must keep reaching.
func (m *Manager) dependencies(request resources.ApplyRequest) []render.Dependency {
	var all []render.Dependency
	for _, member := range resources.Members.List(m.view) {
		for _, addr := range member.Spec.Addresses {
			all = append(all, render.Dependency{Address: addr, Role: "an address of the node " + member.ID})
		}
	}
	// Only the client's address counts: a control plane that forwards the call may do so from the
	// virtual IP.
	if len(request.Senders) > 0 {
		all = append(all, render.Dependency{Address: request.Senders[0].Address, Role: "the address that you are calling from"})
	}
	return all
}

func (m *Manager) describe(cfg *config.Config, plan *render.Plan) (string, error) {
	if m.active == nil {
		return "The config is valid.", nil
	}
	diff, err := preview.ConfigDiff(m.active.Text, cfg.Text)
	if err != nil {
		return "", fmt.Errorf("compare the configs: %w", err)
	}
	// Compare with what runs, not with the active config: a rejected change is not running, so
	// undoing it restarts nothing.
	before, _ := resources.Node(m.view).Plan()
	changes, err := preview.Compare(before, plan)
	return changes.Summary() + "\nConfig diff:\n\n" + cmp.Or(diff, "No changes."), err
}
