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

// Apply takes a new config. A refusal is a config.Refused.
func (h *Holder) Apply(ctx context.Context, request resources.ApplyRequest) (resources.ApplyResult, error) {
	h.mu.Lock()
	defer h.mu.Unlock()

	if intent := resources.Intent.Get(h.view); intent != nil && intent.Action == resources.Reset {
		return resources.ApplyResult{}, resources.ErrResetting
	}
	if request.FirstOnly && h.active != nil {
		return resources.ApplyResult{}, resources.ErrConfigured
	}
	if h.active == nil {
		// There is nothing to keep running, or to go back to.
		request.When = resources.Now
	}

	cfg, plan, findings := h.check(request)
	result := resources.ApplyResult{Warnings: findings.Warnings(), When: request.When}
	err := findings.Err()
	if request.DryRun {
		if err == nil {
			result.Preview, err = h.describe(cfg, plan)
		}
		return result, err
	}

	// Once it is stored it must become active, even if the caller has gone.
	ctx = context.WithoutCancel(ctx)
	if err == nil {
		err = h.commit(ctx, cfg, request)
	}
	if err != nil {
		return result, errors.Join(err, h.rollout.Event(ctx, resources.ConfigRefused, err.Error()))
	}
	err = h.rollout.Event(ctx, resources.ConfigAccepted, acceptances[request.When])
	h.awaitChangeWait(ctx)
	return result, err
}

// awaitChangeWait returns once the node shows that a change is pending, so that a health
// check which follows the apply cannot pass too early. It gives up where no controllers
// run, as during an install.
func (h *Holder) awaitChangeWait(ctx context.Context) {
	const limit, period = time.Second, 2 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		status := h.rollout.Status()
		shown := slices.ContainsFunc(resources.Waits.List(h.view), func(wait resources.Item[resources.Wait]) bool {
			return strings.HasSuffix(wait.ID, resources.ConfigChangeSuffix)
		})
		if shown || status.Trial == nil && len(status.Pending) == 0 || reconcile.Pause(ctx, period) != nil {
			return
		}
	}
}

var acceptances = map[resources.When]string{
	resources.Now:      "a config was applied",
	resources.NextBoot: "a config was staged for the next boot",
	resources.OnTrial:  "a config was applied in try mode",
}

func (h *Holder) commit(ctx context.Context, cfg *config.Config, request resources.ApplyRequest) error {
	switch request.When {
	case resources.OnTrial:
		return h.try(ctx, cfg, request.Timeout)
	case resources.NextBoot:
		if err := stagedEntry.Save(h.store, staged{Boot: resources.Boot.Get(h.view).ID, Replaces: hash(h.stored.Text), Text: string(cfg.Text)}); err != nil {
			return fmt.Errorf("store the config: %w", err)
		}
		return h.showPersistent(ctx, cfg)
	default:
		// The rollout's record has the config too, so that is the write that stores it.
		if err := h.activate(ctx, rollout.Request{Config: cfg, Applied: true}); err != nil {
			return fmt.Errorf("store the config: %w", err)
		}
		h.stored, h.trial = cfg, nil
		return errors.Join(h.store.Write(configEntry, cfg.Text), stagedEntry.Remove(h.store), h.showPersistent(ctx, cfg),
			resources.Delete(ctx, h.state, resources.StoredConfigFaults.Pointer()))
	}
}

// try makes a config active until a timeout.
func (h *Holder) try(ctx context.Context, cfg *config.Config, timeout time.Duration) error {
	if err := h.activate(ctx, rollout.Request{Config: cfg, TryMode: true, Applied: true}); err != nil {
		return fmt.Errorf("try the config: %w", err)
	}
	var timer *time.Timer
	timer = time.AfterFunc(timeout, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.trial == timer {
			h.trial = nil
			// Both only write resources, in memory, that nothing else writes.
			_ = errors.Join(h.activate(ctx, rollout.Request{Config: h.stored}),
				h.rollout.Event(ctx, resources.ConfigAccepted, "try mode has timed out, and the stored config is the active one again"))
		}
	})
	h.trial = timer
	return nil
}
