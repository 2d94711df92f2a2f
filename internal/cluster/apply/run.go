package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tholepin/thole/internal/cluster/health"
	"github.com/tholepin/thole/internal/cluster/member"
)

// Options say how to apply.
type Options struct {
	// Prune removes the nodes that are not in the file.
	Prune bool
	// RecoverFrom is the snapshot from which a new cluster starts: a path, or "s3:" and a name or "latest".
	RecoverFrom string
	// Parallel is how many workers are changed, or join, at once.
	Parallel int
	// Timeout limits each step, and DrainTimeout a drain.
	Timeout, DrainTimeout time.Duration
	// Until is how much of the cluster must be healthy at the end.
	Until health.Until
}

// Reporter is told of an apply's progress. Its methods may be called at the same time.
type Reporter interface {
	// Begin starts a step. The step calls waiting with what it waits for, and then end.
	Begin(subject, step string) (waiting func(string), end func(error))
	// Note shows what a step has found.
	Note(subject, text string)
}

// Has says which config a node has after an apply. Scripts depend on the values.
type Has string

// The configs that a node can have.
const (
	HasNew     Has = "new"
	HasEarlier Has = "earlier"
	// HasNewAPIServer is the earlier config with the API server of the new version.
	HasNewAPIServer Has = "new-api-server"
	// HasRejected is the new config, without the change that the node has rolled back.
	HasRejected Has = "rejected"
	HasNone     Has = "none"
	HasUnknown  Has = "unknown"
)

// Result is how an apply has ended. Scripts depend on its JSON keys.
type Result struct {
	// Configs has the file's nodes, by the names of the plan.
	Configs map[string]Has `json:"configs"`
	// Snapshot is the path of the snapshot that was taken before an upgrade.
	Snapshot string `json:"snapshot,omitempty"`
	// Health is nil if the apply stopped before it was checked.
	Health *health.Report `json:"health,omitempty"`
}

type run struct {
	*Cluster
	plan     *Plan
	reporter Reporter

	mu     sync.Mutex
	result Result
}

// Lock keeps other applies off the file's nodes until the returned context ends, which it does
// if another takes a lock that was lost. holder names this apply to others, and must be unique.
func (c *Cluster) Lock(ctx context.Context, holder string) (locked context.Context, unlock func(), err error) {
	locked, cancel := context.WithCancelCause(ctx)
	nodes := make([]*nodeState, len(c.File.Nodes))
	for i, node := range c.File.Nodes {
		nodes[i] = &nodeState{Node: node}
	}
	inParallel(nodes, func(n *nodeState) { n.Reach, _ = c.node(n.Address).Probe(ctx) })
	// In one order for all, so that of two applies that start together one wins.
	slices.SortFunc(nodes, func(a, b *nodeState) int { return a.Address.Compare(b.Address) })
	for _, n := range nodes {
		if err := c.node(n.Address).Lock(locked, n.Reach, holder, cancel); err != nil {
			cancel(err)
			return nil, nil, err
		}
	}
	return locked, func() { cancel(nil) }, nil
}

// Apply carries out a plan that is not refused, and waits until the cluster is healthy. It stops at the first failure.
func (c *Cluster) Apply(ctx context.Context, plan *Plan, reporter Reporter) (Result, error) {
	r := &run{Cluster: c, plan: plan, reporter: reporter, result: Result{Configs: map[string]Has{}}}
	for _, n := range plan.Nodes {
		if n.listed != nil {
			r.result.Configs[n.String()] = n.listed.has()
		}
	}
	// Dead members go first, as they may keep new ones from joining. Living nodes go last,
	// so that their pods and their votes have somewhere to go.
	for _, stage := range []func(context.Context) error{
		r.prepareHosts, r.writeCredentials, r.bootstrap, r.removeDead, r.upgradeThole, r.upgradeAPIServers, r.change,
		r.join, r.removeRenamed, r.removeRestored, r.upgradeNewNodes, r.changeRoles, r.removeLiving, r.finish,
	} {
		if err := stage(ctx); err != nil {
			return r.result, err
		}
	}
	return r.result, nil
}

func (n *nodeState) has() Has {
	switch {
	case n.Problem != nil:
		return HasUnknown
	case n.Reach == member.Empty:
		return HasNone
	case n.differs:
		return HasEarlier
	case n.Rejected != nil:
		return HasRejected
	default:
		return HasNew
	}
}

func (r *run) record(n NodePlan, has Has) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Configs[n.String()] = has
}

// step shows a piece of work, and limits its time.
func (r *run) step(ctx context.Context, subject, name string, work func(context.Context, member.Progress) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, r.plan.options.Timeout, fmt.Errorf("it did not end within %s (--timeout)", r.plan.options.Timeout))
	defer cancel()
	waiting, end := r.reporter.Begin(subject, name)
	err := work(ctx, waiting)
	if end(err); err != nil {
		return fmt.Errorf("%s: %s: %w", subject, name, err)
	}
	return nil
}

// byRole splits nodes into control planes and workers.
func byRole(nodes []NodePlan) (controlPlanes, workers []NodePlan) {
	for _, n := range nodes {
		if n.listed.controlPlane() {
			controlPlanes = append(controlPlanes, n)
		} else {
			workers = append(workers, n)
		}
	}
	return controlPlanes, workers
}

// byRoleInBatches has each control plane alone, and then the workers.
func byRoleInBatches(nodes []NodePlan, parallel int) [][]NodePlan {
	controlPlanes, workers := byRole(nodes)
	return slices.AppendSeq(slices.Collect(slices.Chunk(controlPlanes, 1)), slices.Chunk(workers, parallel))
}

// batches returns the order of a change: each control plane alone, one worker, and then the rest
// of the workers. A node on which it has begun comes first of its role, so that a change
// whose trial an earlier apply did not see to its end goes no further before it has passed.
func batches(nodes []NodePlan, parallel int, begun func(*nodeState) bool) [][]NodePlan {
	nodes = slices.Clone(nodes)
	rank := func(n NodePlan) int { return map[bool]int{true: 0, false: 1}[begun(n.listed)] }
	slices.SortStableFunc(nodes, func(a, b NodePlan) int { return rank(a) - rank(b) })
	alone, workers := byRole(nodes)
	if len(workers) > 0 {
		alone, workers = append(alone, workers[0]), workers[1:]
	}
	return slices.AppendSeq(slices.Collect(slices.Chunk(alone, 1)), slices.Chunk(workers, parallel))
}

// inBatches ends with the first batch in which anything fails.
func inBatches(all [][]NodePlan, work func(NodePlan) error) error {
	for _, batch := range all {
		errs := make([]error, len(batch))
		var running sync.WaitGroup
		for i, n := range batch {
			running.Go(func() { errs[i] = work(n) })
		}
		running.Wait()
		if err := errors.Join(errs...); err != nil {
			return err
		}
	}
	return nil
}

func (n *nodeState) changeHasBegun() bool { return !n.differs || n.Changing != "" }

func (r *run) change(ctx context.Context) error {
	return inBatches(batches(r.plan.With(Change), r.plan.options.Parallel, (*nodeState).changeHasBegun), func(n NodePlan) error {
		return r.give(ctx, n, "change the config", n.listed.target.Text, HasNew)
	})
}

// give changes a node's config. If that fails, the node gets back the one that it had.
func (r *run) give(ctx context.Context, n NodePlan, step string, text []byte, then Has) error {
	node, earlier, had := r.node(n.Address), n.listed.Config, r.had(n)
	r.record(n, HasUnknown)
	err := r.step(ctx, n.String(), step, func(ctx context.Context, progress member.Progress) error {
		// Applying a config again would start its trial afresh.
		if !n.listed.differs && n.listed.Rejected == nil {
			return node.AwaitTrial(ctx, progress)
		}
		return node.Change(ctx, text, progress)
	})
	switch {
	case err == nil:
		n.listed.Config = text
		r.record(n, then)
	case errors.Is(err, member.ErrNotStored):
		r.record(n, had)
	case ctx.Err() != nil:
	case !n.listed.differs:
		// Only the apply that was cut off knew the earlier config.
		r.record(n, HasRejected)
	default:
		restoreErr := r.step(ctx, n.String(), "restore its earlier config", func(ctx context.Context, progress member.Progress) error {
			return node.Change(ctx, earlier, progress)
		})
		if restoreErr == nil {
			r.record(n, had)
		}
		err = errors.Join(err, restoreErr)
	}
	return err
}

func (r *run) had(n NodePlan) Has {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.result.Configs[n.String()]
}

// upgradeAPIServers goes before the change of the whole configs: no other part of Kubernetes
// may be newer than any API server.
func (r *run) upgradeAPIServers(ctx context.Context) error {
	if r.plan.Upgrade == nil {
		return nil
	}
	if err := r.step(ctx, r.File.Name, "save a snapshot of etcd", r.saveSnapshot); err != nil {
		return err
	}
	// An API server whose upgrade an earlier apply has begun must pass its trial first.
	controlPlanes, _ := byRole(r.plan.With(Change))
	for _, n := range controlPlanes {
		if n.listed.newAPIServer() == "" && (n.listed.Changing != "" || n.listed.Rejected != nil) {
			if err := r.step(ctx, n.String(), "end the trial of its change", r.node(n.Address).AwaitTrial); err != nil {
				return err
			}
		}
	}
	for _, n := range controlPlanes {
		if image := n.listed.newAPIServer(); image != "" {
			text, err := n.listed.current.With(n.listed.target.Images()[0].Field, image)
			if err == nil {
				err = r.give(ctx, n, "upgrade the API server", text, HasNewAPIServer)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// finish fetches the kubeconfig, and waits for the health checks.
func (r *run) finish(ctx context.Context) error {
	if err := r.writeKubeconfig(ctx); err != nil {
		return err
	}
	// No wait would make the cluster healthy while a node does not answer.
	var errs []error
	for _, n := range r.plan.With(Unreachable) {
		errs = append(errs, fmt.Errorf("%s does not answer, and may not match the file: %s", n, n.Reason))
	}
	if errs != nil {
		return errors.Join(errs...)
	}
	return r.step(ctx, r.File.Name, "check the cluster's health", func(ctx context.Context, progress member.Progress) error {
		report, err := r.health(ctx, r.plan, r.plan.options.Timeout, func(report health.Report) {
			if len(report.Problems) > 0 {
				progress(report.Problems[0].Headline())
			}
		})
		if report.Status == "" {
			return err
		}
		if r.result.Health = &report; report.Status != health.Healthy {
			return fmt.Errorf("it is %s: %s", report.Status, report.Explain())
		}
		return nil
	})
}
