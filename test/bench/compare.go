//go:build e2e && long && linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/pkg/localcluster"
)

// The scenarios that both systems run.
const (
	firstDNS   = "first_dns"
	haReady    = "ha_ready"
	powerCut   = "power_cut"
	flagChange = "flag_change"
	memory     = "memory_controlplane"
	podStart   = "pods_100"
)

var compared = []string{firstDNS, haReady, powerCut, flagChange, memory, podStart}

// The size of the cluster in the scenario ha_ready.
const haControlPlanes, haWorkers = 3, 2

// system is a way to make a cluster of running nodes that have their images.
type system interface {
	layout() layout
	// configure writes the configs before the timing begins, and returns the step that gives them
	// to the nodes. That step leaves an administrator's kubeconfig in c.Kubeconfig().
	configure(ctx context.Context, c *cluster) (give action, figures []figure, err error)
	// editFlag adds the changed flag to the first node's API server config before the timing
	// begins, and returns the step that applies that config.
	editFlag(c *cluster) (action, error)
}

// layout says what a system's nodes run, and where their containerd is.
type layout struct {
	name, binary                     string
	containerdRoot, containerdSocket string
}

// compare runs the systems in turn, round after round.
func (b *bench) compare(ctx context.Context) (err error) {
	if len(b.wanted(compared...)) == 0 {
		return nil
	}
	var prepared []preparedSystem
	for _, name := range b.systems {
		c, prepareErr := prepareSystem(ctx, name, b.idle)
		if prepareErr != nil {
			return fmt.Errorf("set up %s: %w", name, prepareErr)
		}
		defer func() { err = errors.Join(err, c.seed.Destroy(context.WithoutCancel(ctx))) }()
		prepared = append(prepared, c)
	}

	for round := 1; round <= b.rounds && ctx.Err() == nil; round++ {
		log.Printf("round %d of %d", round, b.rounds)
		for _, c := range prepared {
			err = errors.Join(err, b.attempt(ctx, c.layout().name, b.wanted(firstDNS, memory, powerCut, flagChange), c.oneNode))
		}
		for _, c := range prepared {
			err = errors.Join(err, b.attempt(ctx, c.layout().name, b.wanted(haReady), c.fiveNodes))
		}
	}
	// This one has its own rounds.
	for _, c := range prepared {
		err = errors.Join(err, b.attempt(ctx, c.layout().name, b.wanted(podStart), c.oneNode))
	}
	return err
}

// preparedSystem is a system that is ready to be measured.
type preparedSystem struct {
	system
	// seed is a stopped node whose containerd has the images.
	seed *cluster
	idle time.Duration
}

func prepareSystem(ctx context.Context, name string, idle time.Duration) (c preparedSystem, err error) {
	c = preparedSystem{system: thole{}, idle: idle}
	if name == kubeadmName {
		if c.system, err = installKubeadm(ctx); err != nil {
			return c, err
		}
	}
	log.Printf("%s: importing the images", name)
	c.seed, err = makeSeed(ctx, c.layout())
	return c, err
}

func (c preparedSystem) oneNode(ctx context.Context, s *session) error {
	return withSeededCluster(ctx, c.layout(), c.seed, 1, 0, func(ctx context.Context, nodes *cluster) error {
		give, figures, err := c.configure(ctx, nodes)
		if err != nil {
			return err
		}
		took, err := timed(ctx, give, nodes.dnsAnswers)
		if err != nil {
			return err
		}
		if err := s.finish(firstDNS, append(figures, seconds(firstDNS, took))...); err != nil {
			return err
		}

		for _, step := range []step{{memory, c.idleMemory}, {powerCut, cutPower}, {flagChange, c.changeFlag}, {podStart, c.startPods}} {
			if err := s.run(ctx, nodes, step); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c preparedSystem) idleMemory(ctx context.Context, nodes *cluster) ([]figure, error) {
	if err := reconcile.Pause(ctx, c.idle); err != nil {
		return nil, err
	}
	programs, err := programsOf(nodes.Nodes()[0])
	if err != nil {
		return nil, err
	}
	if c.layout().name == kubeadmName {
		// These two take systemd's place, and are not part of kubeadm.
		delete(programs, initProgram)
		delete(programs, agentProgram)
	}
	figures := []figure{{memory, mebibytes, programs.pss()}}
	for name, use := range programs {
		figures = append(figures, figure{memoryPrefix + name, mebibytes, use.pss})
	}
	return figures, nil
}

func cutPower(ctx context.Context, nodes *cluster) ([]figure, error) {
	if err := nodes.podsReady(ctx); err != nil {
		return nil, err
	}
	if err := nodes.Stop(ctx, localcluster.StopOptions{Kill: true}); err != nil {
		return nil, err
	}
	nodes.booted = time.Now()
	// Start returns once the node's first program listens, which is long before DNS can answer.
	took, err := timed(ctx, nothing, func(ctx context.Context) error {
		if err := nodes.Start(ctx, localcluster.StartOptions{}); err != nil {
			return err
		}
		return nodes.dnsAnswers(ctx)
	})
	return []figure{seconds(powerCut, took)}, err
}

func (c preparedSystem) changeFlag(ctx context.Context, nodes *cluster) ([]figure, error) {
	if err := nodes.podsReady(ctx); err != nil {
		return nil, err
	}
	change, err := c.editFlag(nodes)
	if err != nil {
		return nil, err
	}
	took, err := timed(ctx, change, nodes.newAPIServerReady)
	return []figure{seconds(flagChange, took)}, err
}

func (c preparedSystem) fiveNodes(ctx context.Context, s *session) error {
	return withSeededCluster(ctx, c.layout(), c.seed, haControlPlanes, haWorkers, func(ctx context.Context, nodes *cluster) error {
		give, _, err := c.configure(ctx, nodes)
		if err != nil {
			return err
		}
		before, err := nodes.programs()
		if err != nil {
			return err
		}
		var figures []figure
		began := time.Now()
		_, err = timed(ctx, give, func(ctx context.Context) error {
			if err := nodes.nodesReady(ctx); err != nil {
				return err
			}
			figures = append(figures, seconds("ha_nodes_ready", time.Since(began)))
			// A control plane's Node can be Ready before its etcd has joined.
			if err := nodes.apiServersReady(ctx); err != nil {
				return err
			}
			figures = append(figures, seconds(haReady, time.Since(began)))
			after, err := nodes.programs()
			figures = append(figures, cpuBetween(before, after)...)
			return err
		})
		if err != nil {
			return err
		}
		return s.finish(haReady, figures...)
	})
}

// action is a step, or a wait for its outcome.
type action func(context.Context) error

func nothing(context.Context) error { return nil }

// timed starts a step and a wait at the same instant, and returns how long the wait took. The step
// may run for longer, which is not timed, but it must succeed.
func timed(ctx context.Context, step, wait action) (took time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	began := time.Now()
	group.Go(func() error { return step(ctx) })
	group.Go(func() error {
		defer func() { took = time.Since(began) }()
		return wait(ctx)
	})
	err = group.Wait()
	return took, err
}
