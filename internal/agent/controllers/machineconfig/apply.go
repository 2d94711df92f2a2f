package machineconfig

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/agent/rollout"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/resources"
)

// Apply checks a new config and, unless it is a dry run, stores it or makes it active as the
// request's mode says. An invalid config is refused with a config.Refused.
func (m *Manager) Apply(ctx context.Context, request resources.ApplyRequest) (resources.ApplyResult, error) {
	m.mu.Lock()
	defer m.mu.Unlock()

	if intent := resources.Intent.Get(m.view); intent != nil && intent.Action == resources.Reset {
		return resources.ApplyResult{}, resources.ErrResetting
	}
	if request.FirstOnly && m.active != nil {
		return resources.ApplyResult{}, resources.ErrConfigured
	}
	if m.active == nil {
		// A first config always applies at once: there is none to keep running or to go back to.
		request.When = resources.Now
	}

	cfg, plan, findings := m.check(ctx, request)
	result := resources.ApplyResult{Warnings: findings.Warnings(), When: request.When}
	err := findings.Err()
	if request.DryRun {
		if err == nil {
			result.Preview, err = m.describe(cfg, plan)
		}
		return result, err
	}

	// A stored config must also become active, even if the caller has disconnected.
	ctx = context.WithoutCancel(ctx)
	if err == nil {
		err = m.commit(ctx, cfg, request)
	}
	if err != nil {
		return result, errors.Join(err, m.rollout.Event(ctx, resources.ConfigRefused, err.Error()))
	}
	err = m.rollout.Event(ctx, resources.ConfigAccepted, acceptedMessages[request.When])
	m.awaitChangeWait(ctx)
	return result, err
}

// awaitChangeWait returns once the pending change is published as a Wait, so that a health check
// right after the apply cannot pass too early. It gives up after a second, because no controllers
// run during an install.
func (m *Manager) awaitChangeWait(ctx context.Context) {
	const limit, period = time.Second, 2 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		status := m.rollout.Status()
		shown := slices.ContainsFunc(resources.Waits.List(m.view), func(wait resources.Item[resources.Wait]) bool {
			return strings.HasSuffix(wait.ID, resources.ConfigChangeSuffix)
		})
		if shown || status.Trial == nil && len(status.Pending) == 0 || reconcile.Pause(ctx, period) != nil {
			return
		}
	}
}

var acceptedMessages = map[resources.When]string{
	resources.Now:      "a config was applied",
	resources.NextBoot: "a config was staged for the next boot",
	resources.TryMode:  "a config was applied in try mode",
}

func (m *Manager) commit(ctx context.Context, cfg *config.Config, request resources.ApplyRequest) error {
	switch request.When {
	case resources.TryMode:
		return m.try(ctx, cfg, request.Timeout)
	case resources.NextBoot:
		if err := stagedEntry.Save(m.store, staged{Boot: resources.Boot.Get(m.view).ID, Replaces: hash(m.stored.Text), Text: string(cfg.Text)}); err != nil {
			return fmt.Errorf("store the config: %w", err)
		}
		return m.showPersistent(ctx, cfg)
	default:
		// The rollout's record has a copy of the config, so activate is the write that commits it.
		if err := m.activate(ctx, rollout.Request{Config: cfg, Applied: true}); err != nil {
			return fmt.Errorf("store the config: %w", err)
		}
		m.stored, m.tryTimer = cfg, nil
		return errors.Join(m.store.Write(configEntry, cfg.Text), stagedEntry.Remove(m.store), m.showPersistent(ctx, cfg),
			resources.Delete(ctx, m.state, resources.StoredConfigFaults.Pointer()))
	}
}

// try implements try mode: it makes a config active without storing it, and goes back to the stored
// one after the timeout.
func (m *Manager) try(ctx context.Context, cfg *config.Config, timeout time.Duration) error {
	if err := m.activate(ctx, rollout.Request{Config: cfg, TryMode: true, Applied: true}); err != nil {
		return fmt.Errorf("try the config: %w", err)
	}
	var timer *time.Timer
	timer = time.AfterFunc(timeout, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.tryTimer == timer {
			m.tryTimer = nil
			// Errors are ignored: both calls only write in-memory resources that have no other
			// writer.
			_ = errors.Join(m.activate(ctx, rollout.Request{Config: m.stored}),
				m.rollout.Event(ctx, resources.ConfigAccepted, "try mode has timed out, and the stored config is the active one again"))
		}
	})
	m.tryTimer = timer
	return nil
}
