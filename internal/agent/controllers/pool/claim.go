package pool

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/state"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/resources"
)

const claimEntry store.Mirrored[resources.Claim] = store.KeepOnResetPrefix + "pool-claim"

// Host is a host that is registered for a pool.
type Host struct {
	id       string
	security *tls.Config
	store    *store.Store
	state    state.State
	mu       sync.Mutex
}

// Open puts the stored claim in the state. It returns nil for a host that is not registered.
func Open(ctx context.Context, disk *store.Store, st state.State) (*Host, error) {
	identity, err := Stored.Load(disk)
	if identity == nil {
		return nil, err
	}
	security, err := pki.Pinned([]byte(identity.Own), []byte(identity.Pool))
	if err != nil {
		return nil, fmt.Errorf("read the pool's credential: %w", err)
	}
	claim, err := claimEntry.Load(disk)
	if claim != nil {
		err = resources.Replace(ctx, st, resources.PoolClaim.New(*claim))
	}
	return &Host{id: identity.ProviderID, security: security, store: disk, state: st}, err
}

// ProviderID returns the one for the host's Node.
func (h *Host) ProviderID() string {
	if claim := resources.PoolClaim.Get(resources.View{Source: h.state}); claim != nil {
		return claim.ProviderID(h.id)
	}
	return h.id
}

// TLS returns the settings of a server that only the pool can connect to.
func (h *Host) TLS() *tls.Config { return h.security }

// Take records the claim for which the host is about to get a config. It returns when the host's
// facts have the claim's provider ID, which a kubelet can register only once.
func (h *Host) Take(ctx context.Context, id string) error {
	err := h.record(ctx, id)
	for view := (resources.View{Source: h.state}); err == nil; err = reconcile.Pause(ctx, 5*time.Millisecond) {
		if facts := resources.HostFacts.Get(view); facts == nil || facts.ProviderID == h.ProviderID() {
			return nil
		}
	}
	return err
}

func (h *Host) record(ctx context.Context, id string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	view := resources.View{Source: h.state}
	switch claim := resources.PoolClaim.Get(view); {
	case id == "":
		return errors.New("the call names no claim")
	case claim != nil && claim.ID == id && claim.Leftovers != "":
		return errors.New("this host was reset, and takes no second config for the same claim")
	case claim != nil:
		return h.Holds(id)
	case resources.Model.Get(view) != nil:
		// With a claim, the pool could wipe a node that it did not make.
		return errors.New("this host has a config that did not come from its pool")
	}
	claim := resources.Claim{ID: id}
	entries, err := os.ReadDir(paths.CNIConfig)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		claim.CNIFiles = append(claim.CNIFiles, entry.Name())
	}
	if err := claimEntry.Save(h.store, claim); err != nil {
		return fmt.Errorf("store the claim: %w", err)
	}
	return resources.Replace(context.WithoutCancel(ctx), h.state, resources.PoolClaim.New(claim))
}

// Holds fails unless the host has that claim.
func (h *Host) Holds(id string) error {
	switch claim := resources.PoolClaim.Get(resources.View{Source: h.state}); {
	case claim == nil:
		return errors.New("this host has no claim")
	case claim.ID != id:
		return fmt.Errorf("this host has another claim, %s", claim.ID)
	default:
		return nil
	}
}

// PurgeCNIFiles deletes what the cluster's pods have added to the CNI's config. It has their
// credentials, and would take over the next cluster's pod network.
func PurgeCNIFiles(disk *store.Store) error {
	claim, err := claimEntry.Load(disk)
	if claim == nil || !files.Exists(paths.CNIConfig) {
		return err
	}
	return files.Prune(paths.CNIConfig, func(name string) bool { return slices.Contains(claim.CNIFiles, name) })
}

// RecordReset ends the stored claim, if there is one, after a reset that left nothing of the
// cluster. Otherwise it records what was left. Call it before Open.
func RecordReset(disk *store.Store, leftovers error) error {
	claim, err := claimEntry.Load(disk)
	switch {
	case claim == nil:
		return err
	case leftovers == nil:
		return claimEntry.Remove(disk)
	default:
		claim.Leftovers = leftovers.Error()
		return claimEntry.Save(disk, *claim)
	}
}

// Claimed reports whether a host has a stored claim.
func Claimed(disk *store.Store) (bool, error) {
	claim, err := claimEntry.Load(disk)
	return claim != nil, err
}
