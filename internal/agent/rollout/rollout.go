package rollout

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/cosi-project/runtime/pkg/state"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/resources"
)

const recordEntry store.Mirrored[record] = "rollout"

// Rollout stores which config each part runs from, and is the only writer of the Model resource.
type Rollout struct {
	state state.State
	disk  *store.Store

	mu     sync.Mutex
	record record
	parsed map[configID]parsed
	// unsaved is why the record on disk is out of date, if it is.
	unsaved error
	// changed is closed, and replaced, whenever the record changes.
	changed chan struct{}
	events  int
}

type parsed struct {
	config  *config.Config
	entries map[Part]entries
	// digests are those of entries, which can be thousands of manifests.
	digests map[Part]string
}

// Open loads the record. Nothing runs until Want is called.
func Open(st state.State, disk *store.Store) (*Rollout, error) {
	r := &Rollout{state: st, disk: disk, record: newRecord(), parsed: map[configID]parsed{}, changed: make(chan struct{})}
	stored, err := recordEntry.Load(disk)
	if stored == nil {
		return r, err
	}
	for id, source := range stored.Configs {
		cfg, _ := config.LoadStored([]byte(source.Text)) // The caller reports the findings on the stored one.
		if cfg == nil {
			// Without all of its configs the record is of no use, and the stored config runs whole.
			clear(r.parsed)
			return r, nil
		}
		cfg.KeepDefaults(source.Defaults)
		r.parse(id, cfg, source.Legacy)
	}
	r.record = *stored
	return r, nil
}

func (r *Rollout) parse(id configID, cfg *config.Config, legacy []Part) {
	all, digests := map[Part]entries{}, map[Part]string{}
	for part, fields := range fieldsOf(cfg.Model) {
		if !slices.Contains(legacy, part) {
			all[part] = entriesOf(fields)
			digests[part] = all[part].digest()
		}
	}
	r.parsed[id] = parsed{config: cfg, entries: all, digests: digests}
}

func (r *Rollout) digest(id configID, part Part) string {
	return cmp.Or(r.parsed[id].digests[part], entries{}.digest())
}

// Stored returns the record's copy of the stored config, or nil.
func (r *Rollout) Stored() *config.Config {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.parsed[r.record.Stored].config
}

// Request is a config for a node to run.
type Request struct {
	Config *config.Config
	// TryMode is set for a config that is not stored.
	TryMode bool
	// Applied is set if someone has just applied the config, and not if the node only returns to it.
	Applied bool
	// AtOnce skips the trials, on a node that has nothing running to protect.
	AtOnce bool
}

// Want makes a config the one to run. If that cannot be stored, nothing changes.
func (r *Rollout) Want(ctx context.Context, request Request) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	undo, _ := json.Marshal(r.record) // A record always encodes.

	id, model := configID(fmt.Sprintf("%.12x", sha256.Sum256(request.Config.Text))), request.Config.Model
	previous := r.parsed[r.record.Wanted].config
	if request.TryMode {
		id += "-try"
	} else {
		r.record.Stored = id
	}
	r.parse(id, request.Config, nil)
	r.record.Configs[id] = source{Text: string(request.Config.Text), Defaults: request.Config.Defaults(), TryMode: request.TryMode}

	if previous == nil {
		r.record.adopt(id, r.digest)
		if err := r.migrate(request.Config); err != nil {
			return err
		}
	} else {
		// A change may have been rejected for want of a file that the config now has.
		retry := reflect.DeepEqual(previous.Model, model) || r.digest(r.record.Wanted, Host) != r.digest(id, Host)
		r.record.want(id, request.Applied && retry, r.digest)
		if newRole := (previous.Model.ControlPlane == nil) != (model.ControlPlane == nil); newRole || request.AtOnce {
			r.record.adopt(id, r.digest)
		}
	}
	r.record.tidy(r.digest)
	if r.save(); r.unsaved != nil && request.Applied {
		r.record = newRecord()
		return errors.Join(r.unsaved, json.Unmarshal(undo, &r.record))
	}
	return r.publish(ctx)
}

// migrate takes over the rejections of the first release.
func (r *Rollout) migrate(cfg *config.Config) error {
	causes, err := legacyRejections(r.disk)
	if len(causes) == 0 {
		return err
	}
	id, legacy := r.record.Wanted+"-legacy", slices.Sorted(maps.Keys(causes))
	r.record.Configs[id] = source{Text: string(cfg.Text), Defaults: cfg.Defaults(), Legacy: legacy}
	r.parse(id, cfg, legacy)
	for part, cause := range causes {
		r.record.Running[part] = id
		r.record.reject(part, r.record.Wanted, Change{Parts: []Part{part}}.Rollback(cause), "", r.digest)
	}
	return err
}

// Drop leaves the node with nothing to run.
func (r *Rollout) Drop(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := errors.Join(recordEntry.Remove(r.disk), r.removeLegacy(nil)); err != nil {
		return err
	}
	r.record, r.unsaved = newRecord(), nil
	return r.publish(ctx)
}

// update makes a transition. It takes effect even if it cannot be stored, as a full disk
// must not keep a harmful change running.
func (r *Rollout) update(ctx context.Context, transition func()) error {
	transition()
	r.record.tidy(r.digest)
	r.save()
	return r.publish(ctx)
}

func (r *Rollout) save() {
	r.unsaved = nil
	if err := recordEntry.Save(r.disk, r.record); err != nil {
		r.unsaved = fmt.Errorf("store the progress of config changes: %w", err)
		return
	}
	var inUse []Part
	for _, source := range r.record.Configs {
		inUse = append(inUse, source.Legacy...)
	}
	r.unsaved = r.removeLegacy(inUse)
}

func (r *Rollout) removeLegacy(except []Part) error {
	var errs []error
	for _, part := range legacyParts {
		if !slices.Contains(except, part) {
			errs = append(errs, legacyEntry[json.RawMessage](part).Remove(r.disk))
		}
	}
	return errors.Join(errs...)
}

// model returns the wanted config's Model with each part from its source.
func (r *Rollout) model(overrides map[Part]configID) *config.Model {
	ids, sources := maps.Clone(r.record.Running), map[Part]*config.Model{}
	maps.Copy(ids, overrides)
	for part, id := range ids {
		if r.digest(id, part) != r.digest(r.record.Wanted, part) {
			sources[part] = r.parsed[id].config.Model
		}
	}
	return mix(r.parsed[r.record.Wanted].config.Model, sources)
}

// publish puts the Model in the state. The milestones that restrain controllers come
// before it and go after it, so that no controller sees the Model without them.
func (r *Rollout) publish(ctx context.Context) error {
	maps.DeleteFunc(r.parsed, func(id configID, _ parsed) bool { return r.record.Configs[id].Text == "" })
	close(r.changed)
	r.changed = make(chan struct{})

	var errs []error
	var lifted []resources.Single[resources.Milestone]
	mark := func(milestone resources.Single[resources.Milestone], set bool) {
		if !set {
			lifted = append(lifted, milestone)
		} else if milestone.Get(resources.View{Source: r.state}) == nil {
			errs = append(errs, resources.Replace(ctx, r.state, milestone.New(resources.Milestone{})))
		}
	}
	for _, part := range legacyParts {
		mark(resources.LegacySpecInUse(string(part)), slices.Contains(r.record.Configs[r.record.Running[part]].Legacy, part))
	}
	mark(resources.ConfigInTryMode, r.record.Configs[r.record.Wanted].TryMode || r.record.Configs[r.record.Running[Manifests]].TryMode)
	mark(resources.OtherConfigsInUse, len(r.record.Configs) > 1)

	if r.record.Wanted == "" {
		errs = append(errs, resources.Delete(ctx, r.state, resources.Model.Pointer()))
	} else {
		errs = append(errs, resources.Replace(ctx, r.state, resources.Model.New(*r.model(nil))))
	}
	for _, milestone := range lifted {
		errs = append(errs, resources.Delete(ctx, r.state, milestone.Pointer()))
	}
	return errors.Join(errs...)
}
