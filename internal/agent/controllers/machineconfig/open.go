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
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/resources"
)

// Open loads the stored config, if there is one, into the state. A stored config still runs if this
// release's checks would refuse it. A damaged config file is restored from the rollout's copy.
func Open(ctx context.Context, st state.State, disk *store.Store, conflicts ...Conflict) (*Manager, error) {
	changes, err := rollout.Open(st, disk)
	if err != nil {
		return nil, fmt.Errorf("load the progress of config changes: %w", err)
	}
	m := &Manager{state: st, view: resources.View{Source: st}, store: disk, rollout: changes, conflicts: conflicts, hasJoined: hasJoined}

	text, err := disk.ReadValid(configEntry, func([]byte) error { return nil })
	known, defaults := text, release.FirstDefaults
	if recorded := changes.Stored(); recorded != nil {
		known, defaults = recorded.Text, recorded.Defaults()
	}
	if known == nil || err != nil {
		return m, err
	}
	cfg, findings := config.LoadStored(known)
	if cfg == nil {
		return nil, fmt.Errorf("load %s: %w; correct the file, or remove it and give the node its config again", disk.Path(configEntry), findings.Err())
	}
	cfg.KeepDefaults(defaults)
	m.stored = cfg
	if err := m.activate(ctx, rollout.Request{Config: cfg}); err != nil {
		return nil, err
	}
	if faults := findings.Err(); faults != nil {
		if err := resources.Replace(ctx, st, resources.StoredConfigFaults.New(resources.Milestone{Note: faults.Error()})); err != nil {
			return nil, err
		}
	}
	if !bytes.Equal(text, known) {
		if err := m.repairFile(ctx, text); err != nil {
			return nil, fmt.Errorf("restore %s: %w", disk.Path(configEntry), err)
		}
	}
	if err := m.loadStaged(ctx); err != nil {
		return nil, fmt.Errorf("load the staged config: %w", err)
	}
	return m, nil
}

// repairFile handles a config file that differs from the config last stored. If it was edited and
// passes the checks, it is applied. Otherwise it is set aside and rewritten.
func (m *Manager) repairFile(ctx context.Context, text []byte) error {
	// A prefix of the stored config is a truncated file and not an edit, even if it is still valid.
	if !bytes.HasPrefix(m.stored.Text, text) {
		request := resources.ApplyRequest{Text: text}
		if _, err := m.Apply(ctx, request); err == nil {
			return nil
		}
	}
	if err := m.store.SetAside(configEntry); err != nil {
		return err
	}
	return m.store.Write(configEntry, m.stored.Text)
}

// loadStaged applies a config that was staged before this boot, or publishes one that is staged for
// the next.
func (m *Manager) loadStaged(ctx context.Context) error {
	waiting, err := stagedEntry.Load(m.store)
	if waiting == nil {
		return err
	}
	cfg, _ := config.LoadStored([]byte(waiting.Text)) // It passed the checks when it was staged.
	switch {
	case cfg == nil:
		return m.store.SetAside(stagedEntry.File())
	case waiting.Replaces != hash(m.stored.Text):
		return stagedEntry.Remove(m.store)
	case waiting.Boot == resources.Boot.Get(m.view).ID:
		return m.showPersistent(ctx, cfg)
	}
	cfg.KeepDefaults(m.stored.Defaults())
	return errors.Join(m.commit(ctx, cfg, resources.ApplyRequest{}), m.rollout.Event(ctx, resources.ConfigAccepted, "the staged config is now the active one"))
}
