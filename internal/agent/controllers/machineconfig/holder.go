// Package machineconfig holds the node's machine config: it checks a new one,
// stores it, and hands it to the rollout, which decides when each part of it runs.
//
// A config is on disk before anything acts on it, unless it is only being tried;
// a trial therefore also ends with the agent. One that is refused changes
// nothing. Changes are taken one at a time.
package machineconfig

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	talosconfig "github.com/siderolabs/talos/pkg/machinery/resources/config"

	"github.com/tholepin/thole/internal/agent/rollout"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	configEntry = "config.yaml"
	// importedEntry is the hash of the file that was last given with --config. Were it
	// lost, that file would replace what has been applied through the API since.
	importedEntry store.Mirrored[string] = store.OutlastsReset + "imported"
	stagedEntry   store.Entry[staged]    = "staged"
)

// staged is a config for the next boot.
type staged struct {
	Boot string `json:"boot"`
	// Replaces is the hash of the stored config at the time. A later change of
	// that one voids this, in the same write.
	Replaces string `json:"replaces"`
	Text     string `json:"text"`
}

// Conflict looks for reasons, on this host, against going from the current
// config, which may be nil, to the next.
type Conflict func(current *render.Node, next render.Node, findings *config.Findings)

// Holder is the one writer of the config.
type Holder struct {
	state     state.State
	view      resources.View
	store     *store.Store
	rollout   *rollout.Rollout
	conflicts []Conflict

	mu sync.Mutex
	// stored and active are nil while there is no config, and differ during a trial.
	stored, active *config.Config
	trial          *time.Timer
}

func hash(text []byte) string { return fmt.Sprintf("%x", sha256.Sum256(text)) }

// Import applies a file, unless it is as it was when it was last imported: what
// has been done through the API since then must outlast a restart.
func (h *Holder) Import(ctx context.Context, path string) ([]string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the machine config: %w", err)
	}
	if last, err := importedEntry.Load(h.store); err != nil || last != nil && *last == hash(text) {
		return nil, err
	}
	warnings, err := h.Take(ctx, text)
	if err != nil {
		return nil, fmt.Errorf("apply %s: %w", path, err)
	}
	return warnings, nil
}

// Take applies the text of a file, and notes that it has been imported.
func (h *Holder) Take(ctx context.Context, text []byte) ([]string, error) {
	result, err := h.Apply(ctx, resources.ApplyRequest{Text: text})
	if err != nil {
		return nil, err
	}
	return result.Warnings, importedEntry.Save(h.store, hash(text))
}

// Stored returns the config on disk, or nil.
func Stored(disk *store.Store) ([]byte, error) { return disk.Read(configEntry) }

// Imported reports whether a text is the one that was last imported.
func Imported(disk *store.Store, text []byte) (bool, error) {
	last, err := importedEntry.Load(disk)
	return last != nil && *last == hash(text), err
}

// Drop leaves the node without a config.
func (h *Holder) Drop(ctx context.Context) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	// The rollout's copy goes first, or a crash would let it restore the config.
	if err := h.rollout.Drop(ctx); err != nil {
		return err
	}
	if err := h.store.Remove(configEntry); err != nil {
		return err
	}
	h.stored, h.active, h.trial = nil, nil, nil
	var errs []error
	for _, ptr := range []resource.Pointer{
		resources.StoredConfigFaults.Pointer(), talosconfig.NewMachineType().Metadata(),
		talosconfig.NewMachineConfig(nil).Metadata(), talosconfig.NewMachineConfigWithID(nil, talosconfig.PersistentID).Metadata(),
	} {
		errs = append(errs, resources.Delete(ctx, h.state, ptr))
	}
	return errors.Join(errs...)
}

// activate makes a config the active one. If it returns an error, the last one still is.
func (h *Holder) activate(ctx context.Context, request rollout.Request) error {
	cfg := request.Config
	request.AtOnce = !hasJoined(cfg.Model)
	if err := h.rollout.Want(ctx, request); err != nil {
		return err
	}
	h.active = cfg
	machineType := talosconfig.NewMachineType()
	machineType.SetMachineType(cfg.Model.Type)
	return errors.Join(resources.Replace(ctx, h.state, talosconfig.NewMachineConfig(cfg.Provider)), resources.Replace(ctx, h.state, machineType))
}

// hasJoined reports whether the node is part of a cluster. One that is not has no work to
// protect, and must not found or join a cluster with parts of an earlier config.
func hasJoined(model *config.Model) bool {
	if model.ControlPlane != nil {
		return files.Exists(paths.EtcdData + "/member")
	}
	return files.Exists(paths.KubeletClientCert)
}

// showPersistent publishes a config that waits for the next boot.
func (h *Holder) showPersistent(ctx context.Context, cfg *config.Config) error {
	res := talosconfig.NewMachineConfigWithID(cfg.Provider, talosconfig.PersistentID)
	if cfg == h.stored {
		// "talosctl get mc" is then one config, which can be fed back to a node.
		return resources.Delete(ctx, h.state, res.Metadata())
	}
	return resources.Replace(ctx, h.state, res)
}

// Rollout returns what decides which parts of the active config run.
func (h *Holder) Rollout() *rollout.Rollout { return h.rollout }

// current returns the active config on this host, or nil if there is none.
func (h *Holder) current() *render.Node {
	if h.active == nil {
		return nil
	}
	return &render.Node{Model: h.active.Model, Host: *resources.HostFacts.Get(h.view)}
}

// servedEtcdImage returns the image of the etcd that has served this node's data, or "".
func (h *Holder) servedEtcdImage() string {
	running := resources.ControlPlane(h.view)
	if running == nil || !hasJoined(running.Model) {
		return ""
	}
	// An image that is on trial may never get to serve.
	if trial := h.rollout.Status().Trial; trial != nil && !trial.Final {
		return trial.Before.ControlPlane.Etcd.Image
	}
	return running.ControlPlane.Etcd.Image
}
