//go:build e2e && long && linux

package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/pkg/localcluster"
)

// The scenarios that only Thole runs.
const (
	clusterCreate = "cluster_create"
	restoring     = "restore"
	agentIdle     = "agent"
	manyPods      = "pods_2000"
	mesh          = "mesh"
	podToPod      = "pod_network"
	manifests     = "manifests_500"
	manyNodes     = "nodes_5000"
	rendering     = "render"
	tenNodes      = "ten_nodes"
)

var ofTholeAlone = []string{clusterCreate, restoring, agentIdle, manyPods, mesh, podToPod, manifests, manyNodes, rendering, tenNodes}

// creations is the most times that cluster_create and restore run.
const creations = 3

// alone runs Thole's own scenarios, on clusters that are made as a user makes them.
func (b *bench) alone(ctx context.Context) error {
	err := b.attempt(ctx, tholeName, b.wanted(rendering), timeRendering)
	for range min(b.rounds, creations) {
		err = errors.Join(err, b.attempt(ctx, tholeName, b.wanted(restoring), timeRestore))
	}
	for range min(b.rounds, creations) - 1 {
		err = errors.Join(err, b.attempt(ctx, tholeName, b.wanted(clusterCreate), b.twoNodes))
	}
	return errors.Join(err,
		b.attempt(ctx, tholeName, b.wanted(clusterCreate, agentIdle, manyPods), b.twoNodes),
		b.attempt(ctx, tholeName, b.wanted(podToPod, mesh, manifests), b.twoNodes),
		b.attempt(ctx, tholeName, b.wanted(manyNodes), b.manyNodes),
		b.attempt(ctx, tholeName, b.wanted(tenNodes), b.tenNodes))
}

// createByCommand times the whole of "thole cluster create".
func createByCommand(ctx context.Context, controlPlanes, workers int, flags ...string) (*cluster, time.Duration, error) {
	const name = "bench-alone"
	if err := destroyStale(ctx, name); err != nil {
		return nil, 0, err
	}
	began := time.Now()
	if err := command(ctx, append([]string{tholeBinary, "cluster", "create", name, "--offline", "--bundle", bundleFile,
		"--controlplanes", strconv.Itoa(controlPlanes), "--workers", strconv.Itoa(workers)}, flags...)...); err != nil {
		return nil, 0, err
	}
	took := time.Since(began)
	created, err := localcluster.Open(name)
	return &cluster{Cluster: created}, took, err
}

func (b *bench) twoNodes(ctx context.Context, s *session) error {
	if err := localcluster.CleanImages(ctx); err != nil {
		return err
	}
	c, took, err := createByCommand(ctx, 1, 1)
	if err != nil {
		return err
	}
	return c.use(ctx, func(ctx context.Context, c *cluster) error {
		if err := s.finish(clusterCreate, seconds(clusterCreate, took)); err != nil {
			return err
		}
		for _, step := range []step{{agentIdle, b.idleAgents}, {manyPods, b.storeManyPods}, {podToPod, podThroughput}, {mesh, meshThroughput}, {manifests, applyManifests}} {
			if err := s.run(ctx, c, step); err != nil {
				return err
			}
		}
		return nil
	})
}

// measureAcross measures each node's programs before and after a pause.
func measureAcross(ctx context.Context, c *cluster, d time.Duration) (before, after []programs, err error) {
	if before, err = c.programs(); err != nil {
		return nil, nil, err
	}
	if err := reconcile.Pause(ctx, d); err != nil {
		return nil, nil, err
	}
	after, err = c.programs()
	return before, after, err
}

func cpuShare(name string, before, after usage, d time.Duration) figure {
	return figure{name, "% of a core", 100 * (after.cpu - before.cpu) / d.Seconds()}
}

func (b *bench) idleAgents(ctx context.Context, c *cluster) ([]figure, error) {
	// Let the start-up finish, so that it is not measured as idle use.
	if err := reconcile.Pause(ctx, b.idle/2); err != nil {
		return nil, err
	}
	before, after, err := measureAcross(ctx, c, b.idle)
	if err != nil {
		return nil, err
	}
	var figures []figure
	for i, role := range []string{"agent_controlplane", "agent_worker"} {
		was, is := before[i][agentProgram], after[i][agentProgram]
		if was.pids[0] != is.pids[0] {
			return nil, fmt.Errorf("the agent of %s has restarted", c.Nodes()[i].Name)
		}
		figures = append(figures, figure{role + "_pss", mebibytes, is.pss}, figure{role + "_private", mebibytes, is.private},
			figure{role + "_rss", mebibytes, is.rss}, cpuShare(role+"_cpu", was, is, b.idle))
	}
	return figures, nil
}

func (b *bench) tenNodes(ctx context.Context, s *session) error {
	c, took, err := createByCommand(ctx, 3, 7)
	if err != nil {
		return err
	}
	return c.use(ctx, func(ctx context.Context, c *cluster) error {
		if err := c.apiServersReady(ctx); err != nil {
			return err
		}
		_, nodes, err := measureAcross(ctx, c, b.idle/2)
		if err != nil {
			return err
		}
		total := 0.0
		for _, node := range nodes {
			total += node.pss()
		}
		return s.finish(tenNodes, seconds(tenNodes, took), figure{tenNodes + "_pss", mebibytes, total})
	})
}
