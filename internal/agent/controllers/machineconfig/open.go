package machineconfig

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/cosi-project/runtime/pkg/state"

	"github.com/tholepin/thole/internal/agent/rollout"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/resources"
)

// Open puts the stored config, if there is one, in the state. A config that an apply would
// refuse today still runs, and one whose file is damaged is restored from the rollout's copy.
func Open(ctx context.Context, st state.State, disk *store.Store, conflicts ...Conflict) (*Holder, error) {
	changes, err := rollout.Open(st, disk)
	if err != nil {
		return nil, fmt.Errorf("load the progress of config changes: %w", err)
	}
	h := &Holder{state: st, view: resources.View{Source: st}, store: disk, rollout: changes, conflicts: conflicts}

	text, err := disk.ReadValid(configEntry, func([]byte) error { return nil })
	known := text
	if recorded := changes.Stored(); recorded != nil {
		known = recorded.Text
	}
	if known == nil || err != nil {
		return h, err
	}
	cfg, findings := config.LoadStored(known)
	if cfg == nil {
		return nil, fmt.Errorf("load %s: %w; correct the file, or remove it and give the node its config again", disk.Path(configEntry), findings.Err())
	}
	h.stored = cfg
	if err := h.activate(ctx, rollout.Request{Config: cfg}); err != nil {
		return nil, err
	}
	if faults := findings.Err(); faults != nil {
		if err := resources.Replace(ctx, st, resources.StoredConfigFaults.New(resources.Milestone{Note: faults.Error()})); err != nil {
			return nil, err
		}
	}
	if !bytes.Equal(text, known) {
		if err := h.mendFile(ctx, text); err != nil {
			return nil, fmt.Errorf("restore %s: %w", disk.Path(configEntry), err)
		}
	}
	if err := h.takeStaged(ctx); err != nil {
		return nil, fmt.Errorf("load the staged config: %w", err)
	}
	return h, nil
}

// mendFile deals with a file that is not the config that was last stored. One that someone
// has edited is applied if it passes the checks. Any other is set aside and written anew.
func (h *Holder) mendFile(ctx context.Context, text []byte) error {
	// A file that was cut short at the end of a line can still be a valid config.
	if !bytes.HasPrefix(h.stored.Text, text) {
		request := resources.ApplyRequest{Text: text}
		if _, err := h.Apply(ctx, request); err == nil {
			return nil
		}
	}
	if err := h.store.SetAside(configEntry); err != nil {
		return err
	}
	return h.store.Write(configEntry, h.stored.Text)
}

// takeStaged applies a config that has waited for this boot, or shows one that waits for the next.
func (h *Holder) takeStaged(ctx context.Context) error {
	waiting, err := stagedEntry.Load(h.store)
	if waiting == nil {
		return err
	}
	cfg, _ := config.LoadStored([]byte(waiting.Text)) // It passed the checks when it was staged.
	switch {
	case cfg == nil:
		return h.store.SetAside(stagedEntry.File())
	case waiting.Replaces != hash(h.stored.Text):
		return stagedEntry.Remove(h.store)
	case waiting.Boot == resources.Boot.Get(h.view).ID:
		return h.showPersistent(ctx, cfg)
	}
	return errors.Join(h.commit(ctx, cfg, resources.ApplyRequest{}), h.rollout.Event(ctx, resources.ConfigAccepted, "the staged config is now the active one"))
}
