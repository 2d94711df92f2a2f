package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tholepin/thole/internal/cluster/clusterfile"
	"github.com/tholepin/thole/internal/cluster/health"
	"github.com/tholepin/thole/internal/cluster/member"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/render/preview"
)

// errRotating keeps an apply from undoing the steps that some nodes have taken.
var errRotating = errors.New("a rotation of the CAs was cut off; finish it with 'thole rotate'")

// Rotating reports whether a rotation has begun, and must be finished.
func (c *Cluster) Rotating() bool { return c.secrets.Rotating() }

// CheckRotation says why a new rotation cannot begin. A node that missed it would be locked out for good.
func (c *Cluster) CheckRotation(ctx context.Context, options Options) error {
	if err := c.File.CheckCanSave(); err != nil {
		return err
	}
	plan, err := c.Plan(ctx, options)
	if err != nil {
		return err
	}
	for _, n := range plan.Nodes {
		switch n.Action {
		case None:
		case Unreachable:
			return fmt.Errorf("%s does not answer, and would be locked out: %s", n, n.Reason)
		case Unlisted:
			return fmt.Errorf("%s is not in the file, and would be locked out; add it, or remove it with 'thole apply --prune'", n)
		default:
			return fmt.Errorf("%s does not match the file; run 'thole apply' first", n)
		}
	}
	if err := plan.survey.kubernetesErr; err != nil {
		return fmt.Errorf("list the cluster's Nodes: %w", err)
	}
	report, err := c.health(ctx, plan, 0, nil)
	if err == nil && report.Status != health.Healthy {
		err = fmt.Errorf("the cluster is %s, and a rotation that has begun must be finished: %s", report.Status, report.Explain())
	}
	return err
}

// BeginRotation saves new CAs beside the secrets' own, before any node hears of them.
func (c *Cluster) BeginRotation(ctx context.Context, talos, kubernetes bool, terminal clusterfile.Terminal) (*Cluster, error) {
	secrets, err := c.secrets.BeginRotation(talos, kubernetes)
	if err == nil {
		err = c.File.SaveSecrets(ctx, secrets, terminal)
	}
	if err != nil {
		return nil, err
	}
	return Open(c.File, secrets)
}

// Rotate has every node accept the new CAs and issue from them, makes them the secrets' own, and
// has the nodes drop the old ones. It works from the configs that the nodes have, so it changes
// nothing else, and can be run again after it was cut off.
func (c *Cluster) Rotate(ctx context.Context, options Options, terminal clusterfile.Terminal, reporter Reporter) error {
	plan := &Plan{survey: &survey{}, options: options}
	for _, node := range c.File.Nodes {
		n := &nodeState{Node: node}
		plan.survey.nodes = append(plan.survey.nodes, n)
		plan.Nodes = append(plan.Nodes, NodePlan{Address: n.Address, Role: n.Role.String(), listed: n})
	}
	rotated, err := Open(c.File, c.secrets.Rotated())
	if err != nil {
		return err
	}
	// These call the nodes with a certificate of the old CA, and of the new one.
	before, after := &run{Cluster: c, plan: plan, reporter: reporter}, &run{Cluster: rotated, plan: plan, reporter: reporter}
	if err := runAll(
		func() error { return before.writeCredentials(ctx) },
		func() error {
			return before.step(ctx, c.File.Name, "check that the file has every node", before.checkAllListed)
		},
		func() error { return before.rotateNodes(ctx, "accept the new CAs", c.secrets, config.AcceptNew) },
		when(c.secrets.RotatesKubernetes(), func() error {
			return before.step(ctx, c.File.Name, "restart kube-proxy and CoreDNS", func(ctx context.Context, progress member.Progress) error {
				return c.controlPlanes().RestartToTrust(ctx, rotated.secrets.KubernetesCA().Crt, progress)
			})
		}),
		func() error { return before.rotateNodes(ctx, "issue from the new CAs", c.secrets, config.IssueFromNew) },
		// The old keys are given up only when they are no longer needed for any node.
		func() error {
			return after.step(ctx, c.File.Name, "reach every node with the new CAs", after.checkAllListed)
		},
		func() error { return c.File.RotateWholeConfigs(c.secrets) },
		func() error { return c.File.SaveSecrets(ctx, rotated.secrets, terminal) },
	); err != nil {
		return fmt.Errorf("%w; run 'thole rotate' again to go on", err)
	}
	if err := runAll(
		func() error { return after.writeCredentials(ctx) },
		func() error { return after.rotateNodes(ctx, "drop the old CAs", c.secrets, config.DropOld) },
		func() error { return after.finish(ctx) },
	); err != nil {
		return fmt.Errorf("%w; the secrets have the new CAs, and 'thole apply' makes the nodes drop the old ones", err)
	}
	return nil
}

// checkAllListed waits until each node of the file answers, and fails if the cluster has any other.
func (r *run) checkAllListed(ctx context.Context, progress member.Progress) error {
	for i, n := range r.plan.Nodes {
		observed, err := r.node(n.Address).AwaitConfigured(ctx, func(what string) { progress(n.String() + ": " + what) })
		if err != nil {
			return fmt.Errorf("reach %s: %w; if its host is gone, take it out of the file, and delete its Node with kubectl", n, err)
		}
		n.listed.Observation, r.plan.Nodes[i].Name = observed, observed.Name
	}
	objects, err := r.controlPlanes().AwaitNodes(ctx, progress)
	for _, object := range objects {
		if !slices.ContainsFunc(r.plan.Nodes, func(n NodePlan) bool { return n.Name == object.Name }) {
			return fmt.Errorf("the Node %s is not in the file, and would be locked out; add it, or if its host is gone, delete it with kubectl", object.Name)
		}
	}
	return err
}

// rotateNodes takes each control plane alone through a step, and then the workers.
func (r *run) rotateNodes(ctx context.Context, name string, secrets *config.Secrets, step config.RotationStep) error {
	return inBatches(byRoleInBatches(r.plan.Nodes, r.plan.options.Parallel), func(n NodePlan) error {
		return r.step(ctx, n.String(), name, func(ctx context.Context, progress member.Progress) error {
			node := r.node(n.Address)
			observed, err := node.AwaitConfigured(ctx, progress)
			if err != nil {
				return err
			}
			current, findings := config.LoadStored(observed.Config)
			if current == nil {
				return fmt.Errorf("read its config: %w", findings.Err())
			}
			text, err := current.AtRotationStep(secrets, step)
			if err != nil {
				return err
			}
			if difference, err := preview.ConfigDiff(observed.Config, text); err == nil && difference == "" {
				return node.AwaitTrial(ctx, progress)
			}
			return node.Change(ctx, text, progress)
		})
	})
}
