// Package machineconfig owns the node's machine config, the YAML document from which a Talos node
// is set up. It checks a new config, stores it, and passes it to package rollout, which decides
// when each part takes effect.
//
// A config is on disk before anything acts on it. The exception is try mode ("talosctl apply-config
// --mode try"), which stores nothing and so also ends when the agent does. A refused config changes
// nothing. Requests are handled one at a time.
package machineconfig

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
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
	// importedEntry is the hash of the file that was last given with --config. It is stored twice,
	// because without it that file would overwrite whatever has since been applied through the API.
	importedEntry store.Mirrored[string] = store.KeepOnResetPrefix + "imported"
	stagedEntry   store.Entry[staged]    = "staged"
)

// staged is a config for the next boot.
type staged struct {
	Boot string `json:"boot"`
	// Replaces is the hash of the stored config when this one was staged. Storing another config
	// thus cancels the staged one, with no second write.
	Replaces string `json:"replaces"`
	Text     string `json:"text"`
}

// Conflict adds to findings any reason why this host cannot go from the current config, which may
// be nil, to the next.
type Conflict func(current *render.Node, next render.Node, findings *config.Findings)

// Manager is the only writer of the config.
type Manager struct {
	// Versions must be set, if at all, before any method is called.
	Versions Versions

	state     state.State
	view      resources.View
	store     *store.Store
	rollout   *rollout.Rollout
	conflicts []Conflict
	hasJoined func(*config.Model) bool
	// published is the active config, for readers that do not take the lock.
	published atomic.Pointer[config.Config]

	mu sync.Mutex
	// stored and active are nil while there is no config, and differ only in try mode.
	stored, active *config.Config
	tryTimer       *time.Timer
}

func hash(text []byte) string { return fmt.Sprintf("%x", sha256.Sum256(text)) }

// Import applies a config file, unless it is unchanged since the last import: configs applied
// through the API since then must survive a restart.
func (m *Manager) Import(ctx context.Context, path string) ([]string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the machine config: %w", err)
	}
	if last, err := importedEntry.Load(m.store); err != nil || last != nil && *last == hash(text) {
		return nil, err
	}
	warnings, err := m.ImportText(ctx, text)
	if err != nil {
		return nil, fmt.Errorf("apply %s: %w", path, err)
	}
	return warnings, nil
}

// ImportText applies the content of a config file, and records it as imported.
func (m *Manager) ImportText(ctx context.Context, text []byte) ([]string, error) {
	result, err := m.Apply(ctx, resources.ApplyRequest{Text: text})
	if err != nil {
		return nil, err
	}
	return result.Warnings, importedEntry.Save(m.store, hash(text))
}

// Stored returns the config on disk, or nil.
func Stored(disk *store.Store) ([]byte, error) { return disk.Read(configEntry) }

// Imported reports whether a text is the one that was last imported.
func Imported(disk *store.Store, text []byte) (bool, error) {
	last, err := importedEntry.Load(disk)
	return last != nil && *last == hash(text), err
}

// Drop removes the node's config from the state and the disk.
func (m *Manager) Drop(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	// Remove the rollout's copy first. Otherwise, after a crash, Open would restore the config from
	// it.
	if err := m.rollout.Drop(ctx); err != nil {
		return err
	}
	if err := m.store.Remove(configEntry); err != nil {
		return err
	}
	m.stored, m.active, m.tryTimer = nil, nil, nil
	m.published.Store(nil)
	var errs []error
	for _, ptr := range []resource.Pointer{
		resources.StoredConfigFaults.Pointer(), talosconfig.NewMachineType().Metadata(),
		talosconfig.NewMachineConfig(nil).Metadata(), talosconfig.NewMachineConfigWithID(nil, talosconfig.PersistentID).Metadata(),
	} {
		errs = append(errs, resources.Delete(ctx, m.state, ptr))
	}
	return errors.Join(errs...)
}

// activate makes a config the active one. If the rollout cannot record it, the previous one stays active.
func (m *Manager) activate(ctx context.Context, request rollout.Request) error {
	cfg := request.Config
	request.AtOnce = !m.hasJoined(cfg.Model)
	if err := m.rollout.Want(ctx, request); err != nil {
		return err
	}
	m.active = cfg
	m.published.Store(cfg)
	machineType := talosconfig.NewMachineType()
	machineType.SetMachineType(cfg.Model.Type)
	return errors.Join(resources.Replace(ctx, m.state, talosconfig.NewMachineConfig(cfg.Provider)), resources.Replace(ctx, m.state, machineType))
}

// hasJoined reports whether the node is part of a cluster. One that is not gets a new config all at
// once: it has no workloads to protect, and must not found or join a cluster with parts of an
// earlier config.
func hasJoined(model *config.Model) bool {
	if model.ControlPlane != nil {
		return files.Exists(paths.EtcdData + "/member")
	}
	return files.Exists(paths.KubeletClientCert)
}

// showPersistent publishes a staged config, as Talos's "persistent" MachineConfig.
func (m *Manager) showPersistent(ctx context.Context, cfg *config.Config) error {
	res := talosconfig.NewMachineConfigWithID(cfg.Provider, talosconfig.PersistentID)
	if cfg == m.stored {
		// Publish no duplicate, so that "talosctl get mc" prints one config that can be applied
		// again.
		return resources.Delete(ctx, m.state, res.Metadata())
	}
	return resources.Replace(ctx, m.state, res)
}

// Rollout returns the rollout, which decides which parts of the active config are in effect.
func (m *Manager) Rollout() *rollout.Rollout { return m.rollout }

// current returns the active config on this host, or nil if there is none.
func (m *Manager) current() *render.Node {
	if m.active == nil {
		return nil
	}
	return &render.Node{Model: m.active.Model, Host: *resources.HostFacts.Get(m.view)}
}

// servedEtcdImage returns the image of the etcd that has served this node's data, or "".
func (m *Manager) servedEtcdImage() string {
	running := resources.ControlPlane(m.view)
	if running == nil || !m.hasJoined(running.Model) {
		return ""
	}
	// An image that is still on trial may be rolled back before it ever serves.
	if trial := m.rollout.Status().Trial; trial != nil && !trial.Final {
		return trial.Before.ControlPlane.Etcd.Image
	}
	return running.ControlPlane.Etcd.Image
}
