// Package machineconfig holds the node's machine config: it checks a new one,
// stores it, and puts it in the state for the controllers.
//
// A config is on disk before anything acts on it, and one that is refused
// changes nothing. Changes are taken one at a time.
package machineconfig

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	talosconfig "github.com/siderolabs/talos/pkg/machinery/resources/config"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/store"
)

const (
	configEntry = "config.yaml"
	// importedEntry is the hash of the file that was last given with --config.
	importedEntry store.Entry[string] = "imported"
)

// Conflict looks for reasons, on this host, against going from the current
// config, which may be nil, to the next.
type Conflict func(current *render.Node, next render.Node, findings *config.Findings)

// Holder is the one writer of the config.
type Holder struct {
	mu        sync.Mutex
	state     state.State
	store     *store.Store
	conflicts []Conflict
}

// Open puts the stored config, if there is one, in the state.
func Open(ctx context.Context, st state.State, disk *store.Store, conflicts ...Conflict) (*Holder, error) {
	h := &Holder{state: st, store: disk, conflicts: conflicts}
	text, err := disk.Read(configEntry)
	if text == nil || err != nil {
		return h, err
	}
	// It is not rendered here: a part that no longer renders fails by itself.
	cfg, findings := config.Load(text)
	if err := findings.Err(); err != nil {
		return nil, fmt.Errorf("load %s: %w", disk.Path(configEntry), err)
	}
	return h, h.activate(ctx, cfg)
}

// Import applies a file, unless it is as it was when it was last imported: what
// has been changed through the API since then must outlast a restart.
func (h *Holder) Import(ctx context.Context, path string) ([]string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the machine config: %w", err)
	}
	hash := fmt.Sprintf("%x", sha256.Sum256(text))
	if last, err := importedEntry.Load(h.store); err != nil || last != nil && *last == hash {
		return nil, err
	}
	result, err := h.Apply(ctx, resources.ApplyRequest{Text: text})
	if err != nil {
		return nil, fmt.Errorf("apply %s: %w", path, err)
	}
	return result.Warnings, importedEntry.Save(h.store, hash)
}

// Apply makes a config the node's own. A refusal is a config.Refused.
func (h *Holder) Apply(ctx context.Context, request resources.ApplyRequest) (resources.ApplyResult, error) {
	h.mu.Lock()
	defer h.mu.Unlock()

	view := resources.View{Source: h.state}
	current, host := resources.Node(view), *resources.HostFacts.Get(view)
	if request.FirstOnly && current != nil {
		return resources.ApplyResult{}, resources.ErrConfigured
	}

	cfg, _, findings := render.Load(request.Text, host)
	if cfg != nil {
		for _, conflict := range h.conflicts {
			conflict(current, render.Node{Model: cfg.Model, Host: host}, &findings)
		}
		findings = cfg.Locate(findings)
	}
	result := resources.ApplyResult{Warnings: findings.Warnings()}
	if err := findings.Err(); err != nil || request.DryRun {
		return result, err
	}

	if err := h.store.Write(configEntry, cfg.Text); err != nil {
		return result, fmt.Errorf("store the config: %w", err)
	}
	// It is stored, so it must become active even if the caller has gone.
	return result, h.activate(context.WithoutCancel(ctx), cfg)
}

func (h *Holder) activate(ctx context.Context, cfg *config.Config) error {
	machineType := talosconfig.NewMachineType()
	machineType.SetMachineType(cfg.Model.Type)
	return errors.Join(
		h.replace(ctx, talosconfig.NewMachineConfig(cfg.Provider)),
		h.replace(ctx, machineType),
		h.replace(ctx, resources.Model.New(*cfg.Model)),
	)
}

func (h *Holder) replace(ctx context.Context, res resource.Resource) error {
	current, exists := resources.View{Source: h.state}.Lookup(res.Metadata())
	if !exists {
		return h.state.Create(ctx, res)
	}
	*res.Metadata() = *current.Metadata()
	return h.state.Update(ctx, res)
}
