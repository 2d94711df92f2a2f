package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tholepin/thole/internal/cluster/member"
	"github.com/tholepin/thole/internal/cluster/sshinstall"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/render"
)

// This file puts Thole on hosts, and upgrades it there.

const firewallRemedy = "If the host has a firewall, run 'sudo thole install --open-firewall' on it, and put that flag in install.flags for new hosts"

// bareHost is a node of the file on which Thole is to be installed.
type bareHost struct {
	files sshinstall.Files
	// refusal says why it cannot be.
	refusal error
}

// examine asks a host whose API does not answer whether it is a node at all. One that is not counts as Empty.
func (c *Cluster) examine(ctx context.Context, n *nodeState) error {
	facts, err := n.SSH.Examine(ctx)
	switch {
	case err != nil:
		n.Problem = fmt.Errorf("%w; and %s", n.Problem, member.Printable(err.Error()))
	case facts.IsNode:
		n.Problem = fmt.Errorf("%w; Thole is installed there, so see 'systemctl status thole'. %s", n.Problem, firewallRemedy)
	default:
		n.bare = &bareHost{}
		n.bare.files, n.bare.refusal = c.File.Install.FilesFor(facts)
		n.Observation = member.Observation{Reach: member.Empty, Host: render.Host{Hostname: member.Printable(facts.Hostname), Systemd: true, CgroupV2: true}}
		return c.File.CheckInstall()
	}
	return nil
}

// prepareHosts has every bare host checked before any becomes a node.
func (r *run) prepareHosts(ctx context.Context) error {
	bare := slices.DeleteFunc(slices.Clone(r.plan.Nodes), func(n NodePlan) bool { return !n.Install })
	return inBatches(slices.Collect(slices.Chunk(bare, r.plan.options.Parallel)), func(n NodePlan) error {
		var findings string
		err := r.step(ctx, n.String(), "copy Thole, and check the host", func(ctx context.Context, _ member.Progress) (err error) {
			findings, err = n.listed.SSH.Prepare(ctx, n.listed.bare.files, n.listed.target.Text)
			return printable(err)
		})
		if err == nil {
			r.reporter.Note(n.String(), member.Printable(findings))
		}
		return err
	})
}

func (r *run) install(ctx context.Context, n NodePlan, progress member.Progress) error {
	progress("'thole install'")
	if err := n.listed.SSH.Install(ctx, n.listed.bare.files, n.listed.target.Text, r.File.Install.Flags); err != nil {
		return printable(err)
	}
	if _, err := r.node(n.Address).AwaitConfigured(ctx, progress); err != nil {
		return fmt.Errorf("%w. %s", err, firewallRemedy)
	}
	return nil
}

func printable(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(member.Printable(err.Error()))
}

// decideThole adds an upgrade of Thole to a node's plan, if it needs one. The version of a bare
// host is known only once it runs.
func (p *NodePlan) decideThole(version string) {
	n := p.listed
	if version == "" || n.Problem != nil || n.bare != nil || release.Same(n.Version, version) && !n.Release.Upgrading() {
		return
	}
	if p.Thole = (&Upgrade{From: n.Version, To: version}); p.Action == None {
		p.Action = UpgradeThole
	}
	if n.Release == nil {
		p.Refusals = append(p.Refusals, member.ErrCannotUpgrade.Error())
	} else if n.Release.Failure != "" {
		p.Warnings = append(p.Warnings, member.Printable(n.Release.Failure))
	}
}

// upgradeThole goes before the changes of configs, which a newer Thole may carry out better.
func (r *run) upgradeThole(ctx context.Context) error {
	return r.upgradeTholeOn(ctx, func(n NodePlan) bool { return n.Thole != nil && n.listed.Reach == member.Configured })
}

// upgradeNewNodes goes after the joins, as a node with no config cannot be upgraded.
func (r *run) upgradeNewNodes(ctx context.Context) error {
	return r.upgradeTholeOn(ctx, func(n NodePlan) bool {
		return n.Thole != nil && n.listed.Reach == member.Empty || n.Install && r.File.TholeVersion != ""
	})
}

func (r *run) upgradeTholeOn(ctx context.Context, wanted func(NodePlan) bool) error {
	nodes := slices.DeleteFunc(slices.Clone(r.plan.Nodes), func(n NodePlan) bool { return !wanted(n) })
	return inBatches(batches(nodes, r.plan.options.Parallel, func(n *nodeState) bool { return n.Release.Upgrading() }), func(n NodePlan) error {
		return r.step(ctx, n.String(), "upgrade Thole", func(ctx context.Context, progress member.Progress) error {
			// A node refuses while a change is on trial. How that has ended is the business of a later stage.
			if err := r.node(n.Address).AwaitTrial(ctx, progress); ctx.Err() != nil {
				return err
			}
			return r.node(n.Address).UpgradeThole(ctx, r.File.TholeVersion, progress)
		})
	})
}
