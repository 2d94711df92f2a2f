package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tholepin/thole/internal/cluster/clusterfile"
	"github.com/tholepin/thole/internal/cluster/member"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/render/preview"
)

// errRotating keeps an apply from undoing the steps that some nodes have taken.
var errRotating = errors.New("a rotation of the CAs was cut off; finish it with 'thole rotate'")

// Rotating reports whether a rotation has begun, and must be finished.
func (c *Cluster) Rotating() bool { return c.secrets.Rotating() }

// CheckRotation says why a new rotation cannot begin. A node that missed it would be locked out for good.
func (c *Cluster) CheckRotation(ctx context.Context) error {
	if err := c.File.CheckCanSave(); err != nil {
		return err
	}
	plan, err := c.Plan(ctx, Options{})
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
	return nil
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

// Rotate has every node accept the new CAs and then issue from them, and makes them the secrets'
// own. The nodes then differ from the file only in accepting the old CAs, which an apply ends.
// It works from the configs that the nodes have, so it can be run again after it was cut off.
func (c *Cluster) Rotate(ctx context.Context, options Options, terminal clusterfile.Terminal, reporter Reporter) error {
	r := &run{Cluster: c, plan: &Plan{survey: &survey{}, options: options}, reporter: reporter}
	for _, node := range c.File.Nodes {
		n := &nodeState{Node: node}
		r.plan.survey.nodes = append(r.plan.survey.nodes, n)
		r.plan.Nodes = append(r.plan.Nodes, NodePlan{Address: n.Address, listed: n})
	}
	rotated, err := Open(c.File, c.secrets.Rotated())
	if err != nil {
		return err
	}
	return runAll(
		func() error { return r.writeCredentials(ctx) },
		func() error { return r.rotateNodes(ctx, "accept the new CAs", config.AcceptNew) },
		when(c.secrets.RotatesKubernetes(), func() error {
			return r.step(ctx, c.File.Name, "restart kube-proxy and CoreDNS", func(ctx context.Context, progress member.Progress) error {
				return c.controlPlanes().RestartToTrust(ctx, rotated.secrets.KubernetesCA().Crt, progress)
			})
		}),
		func() error { return r.rotateNodes(ctx, "issue from the new CAs", config.IssueFromNew) },
		// The old keys are given up only when they are no longer needed for any node.
		func() error {
			return r.step(ctx, c.File.Name, "save the new secrets", func(ctx context.Context, progress member.Progress) error {
				for _, n := range r.plan.Nodes {
					if _, err := rotated.node(n.Address).AwaitConfig(ctx, progress); err != nil {
						return fmt.Errorf("reach %s with the new CA: %w", n, err)
					}
				}
				if err := c.File.RotateWholeConfigs(c.secrets); err != nil {
					return err
				}
				return c.File.SaveSecrets(ctx, rotated.secrets, terminal)
			})
		},
	)
}

// rotateNodes takes each control plane alone through a step, and then the workers.
func (r *run) rotateNodes(ctx context.Context, name string, step config.RotationStep) error {
	controlPlanes, workers := byRole(r.plan.Nodes)
	return inBatches(slices.AppendSeq(slices.Collect(slices.Chunk(controlPlanes, 1)), slices.Chunk(workers, r.plan.options.Parallel)), func(n NodePlan) error {
		return r.step(ctx, n.String(), name, func(ctx context.Context, progress member.Progress) error {
			node := r.node(n.Address)
			stored, err := node.AwaitConfig(ctx, progress)
			if err != nil {
				return err
			}
			current, findings := config.LoadStored(stored)
			if current == nil {
				return fmt.Errorf("read its config: %w", findings.Err())
			}
			text, err := current.AtRotationStep(r.secrets, step)
			if err != nil {
				return err
			}
			if difference, err := preview.ConfigDiff(stored, text); err == nil && difference == "" {
				return node.AwaitTrial(ctx, progress)
			}
			return node.Change(ctx, text, progress)
		})
	})
}
