package machineconfig

import (
	"context"
	"errors"
	"fmt"
	"time"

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
	switch {
	case err != nil:
	case request.DryRun:
		result.Preview, err = h.describe(cfg, plan)
	default:
		// Once it is stored it must become active, even if the caller has gone.
		err = h.commit(context.WithoutCancel(ctx), cfg, request)
	}
	return result, err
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
		if err := h.store.Write(configEntry, cfg.Text); err != nil {
			return fmt.Errorf("store the config: %w", err)
		}
		h.stored = cfg
		return errors.Join(h.activate(ctx, cfg), h.endTrial(ctx), stagedEntry.Remove(h.store), h.showPersistent(ctx, cfg))
	}
}

// try marks the trial before the config is active, and until it no longer is.
func (h *Holder) try(ctx context.Context, cfg *config.Config, timeout time.Duration) error {
	var timer *time.Timer
	timer = time.AfterFunc(timeout, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.trial == timer {
			// The state is in memory, and only this holder writes these resources.
			_ = errors.Join(h.activate(ctx, h.stored), h.endTrial(ctx))
		}
	})
	h.trial = timer
	note := "until " + time.Now().Add(timeout).UTC().Format(time.RFC3339)
	return errors.Join(resources.Replace(ctx, h.state, resources.ConfigOnTrial.New(resources.Milestone{Note: note})), h.activate(ctx, cfg))
}

func (h *Holder) endTrial(ctx context.Context) error {
	h.trial = nil
	return resources.Delete(ctx, h.state, resources.ConfigOnTrial.Pointer())
}
