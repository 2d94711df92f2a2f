package change

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/agent/rollout"
	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/logfile"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	checkTimeout = 4 * time.Second
	// slowTimeout is for a check that starts a container.
	slowTimeout = 20 * time.Second
	// refusalGrace is short, as a request that was refused seldom succeeds later.
	refusalGrace = 6 * time.Second
	stopGrace    = time.Minute
	// baselineTime is how long the checks may take to pass before a change, and still be required after it.
	baselineTime = 5 * time.Second
	// startTime is how long after the agent's start the node may still be coming up, as after a boot.
	startTime = 90 * time.Second
)

// check is one thing that the node's clients rely on.
type check struct {
	// name says what is true if the check passes.
	name string
	// subject is a setting that the check depends on. It is part of the check's ID, so a
	// check that passed with one value is not required of a change to another.
	subject string
	run     func(context.Context) error
	// needs is the name of a check without which this one cannot pass.
	needs string
	// grace is how long the check may fail after a change, on a host that is not busy.
	grace time.Duration
	// causes are the parts that are likely to break the check. The first one's program has the log that says why.
	causes []rollout.Part

	// slow is set for a check that starts pods.
	slow bool
	// core is set for a check that must pass again before the next control plane makes a change that is final.
	core bool
	// late is set for a check that a change can break long after it was made.
	late bool
	// needsUncordoned is set for a check that may fail while the node is drained.
	needsUncordoned bool
	// serves is the part whose program has served clients if the check passes.
	serves rollout.Part

	rank int
}

func (c check) id() string {
	if c.subject == "" {
		return c.name
	}
	return c.name + " (" + c.subject + ")"
}

// crashed is a check's error for a program that has ended by itself.
type crashed struct {
	error
	started time.Time
}

// refused is a check's error for a request that was answered with a refusal.
type refused struct{ error }

// underway is a check's error for work that has begun, and has not failed.
type underway struct{ error }

// stopping is a check's error while the program from before the change is still there.
type stopping struct{ error }

// checker runs the checks.
type checker struct {
	view       resources.Reader
	containers *cri.Client
	agentStart time.Time
	canary     canary
	// passed has the slow checks that need not be run again, as no quick one has failed since they passed.
	passed []string
}

// required returns the checks that apply to a node and have one of the IDs.
func (c *checker) required(node render.Node, ids []string) []check {
	return slices.DeleteFunc(c.list(node), func(one check) bool { return !slices.Contains(ids, one.id()) })
}

func (c *checker) starting() bool { return time.Since(c.agentStart) < startTime }

// firstFailure runs checks in order until one fails. The slow ones are run last, if at all.
func (c *checker) firstFailure(ctx context.Context, checks []check, withSlow bool) (*check, *rollout.Failure) {
	for _, one := range checks {
		if one.slow && !withSlow {
			continue
		}
		if failure := c.run(ctx, one); failure != nil {
			if !one.slow {
				c.cleanUp(ctx)
			}
			return &one, failure
		}
	}
	return nil, nil
}

func (c *checker) run(ctx context.Context, one check) *rollout.Failure {
	if slices.Contains(c.passed, one.name) {
		return nil
	}
	timeout := checkTimeout
	if one.slow {
		timeout = slowTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := one.run(ctx)
	if err == nil {
		if one.slow {
			c.passed = append(c.passed, one.name)
		}
		return nil
	}

	failure := &rollout.Failure{Fault: rollout.Fault{Check: one.id(), Cause: err.Error()}, Rank: one.rank, Grace: one.grace}
	if crash, ok := errors.AsType[crashed](err); ok {
		failure.CrashedRun = crash.started
	}
	if errors.As(err, new(refused)) {
		failure.Grace = min(one.grace, refusalGrace)
	}
	if errors.As(err, new(stopping)) {
		failure.Grace = stopGrace
	}
	failure.Underway = errors.As(err, new(underway))
	return failure
}

// cleanUp removes what the slow checks have made, and forgets their results.
func (c *checker) cleanUp(ctx context.Context) {
	c.passed = nil
	c.canary.remove(context.WithoutCancel(ctx))
}

// finish is cleanUp, and also waits for the canary's container to stop, so that a node whose
// change is done runs nothing but its own pods.
func (c *checker) finish(ctx context.Context) {
	node := c.canary.node
	c.cleanUp(ctx)
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	for node != "" {
		pods, err := c.containers.Pods(ctx, map[string]string{canaryNodeLabel: node})
		if err != nil || !slices.ContainsFunc(pods, cri.Pod.Live) || reconcile.Pause(ctx, pollInterval/3) != nil {
			return
		}
	}
}

// baseline returns the IDs of the checks that pass, and the first failure among the rest.
// It goes on for as long as the node shows progress.
func (c *checker) baseline(ctx context.Context, node render.Node, coreOnly bool) (ids []string, first *rollout.Failure) {
	defer c.cleanUp(ctx)
	checks := slices.DeleteFunc(c.list(node), func(one check) bool { return coreOnly && !one.core })
	passed := map[string]bool{"": true}
	for progress, again := time.Now(), true; again && ctx.Err() == nil; {
		first, again = nil, false
		for _, one := range checks {
			if passed[one.name] || !passed[one.needs] {
				continue
			}
			failure := c.run(ctx, one)
			if failure == nil {
				passed[one.name], progress = true, time.Now()
				continue
			}
			limit := baselineTime
			if failure.Underway || c.starting() && one.core {
				limit = one.grace
			}
			first, again = cmp.Or(first, failure), again || time.Since(progress) < limit
		}
		if again {
			_ = reconcile.Pause(ctx, pollInterval) // The loop ends with the context.
		}
	}
	for _, one := range checks {
		if passed[one.name] {
			ids = append(ids, one.id())
		}
	}
	return ids, first
}

// explain adds to a fault the last error that the changed program has logged in its current run.
func (c *checker) explain(ctx context.Context, node render.Node, failed check, failure rollout.Failure, parts []rollout.Part) rollout.Fault {
	fault := failure.Fault
	if !failure.CrashedRun.IsZero() {
		return fault
	}
	for _, program := range slices.Concat(parts, failed.causes[:1]) {
		var line string
		if service := resources.ServiceStatuses.ID(string(program)).Get(c.view); service != nil && !service.Started.IsZero() {
			line = logfile.LastError(paths.ServiceLog(string(program)), service.LogStart)
		} else if run, err := c.latest(ctx, node, string(program)); err == nil && run.ID != "" {
			if status, _, err := c.containers.Container(ctx, run.ID); err == nil {
				line = logfile.LastError(status.LogPath, 0)
			}
		}
		if line != "" {
			fault.Cause += fmt.Sprintf("; the last error of %s: %s", program, line)
			break
		}
	}
	return fault
}
