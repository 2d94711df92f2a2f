// Package facts publishes what the node knows about its host: its name, its addresses and what its
// kernel supports.
//
// The facts are in the state before any controller runs, so they are never missing. The host name
// is pinned once the node has a config.
package facts

import (
	"context"
	"fmt"
	"time"

	"github.com/cosi-project/runtime/pkg/state"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/host/links"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	controllerName = "host-facts"
	// recheckPeriod is the poll for changes that send no event: DNS servers, a new default
	// route, and a newly installed containerd.
	recheckPeriod = 15 * time.Second
)

// Source collects the facts from the host.
type Source struct {
	Store         *store.Store
	SharedKernel  bool
	Users         hostspec.Users
	PublicAddress string
	// ProviderID is set on a host of a Cluster API pool.
	ProviderID func() string
	// LastName returns the name under which the node last ran, or "" if that is not known.
	LastName func() string
}

// Seed puts the facts in the state before any controller runs.
func (s Source) Seed(ctx context.Context, st state.State) error {
	host, err := s.collect(nil)
	if err != nil {
		return err
	}
	return st.Create(ctx, resources.HostFacts.New(host), state.WithCreateOwner(controllerName))
}

// Controller keeps the facts up to date.
func (s Source) Controller() reconcile.Controller {
	return reconcile.Controller{
		Name:    controllerName,
		Inputs:  []resources.Ref{resources.Model, resources.PoolClaim},
		Outputs: []resources.Ref{resources.HostFacts},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			p.After(recheckPeriod)
			_, err := p.Go(reconcile.Task{Name: "addresses", Work: func(ctx context.Context, working func()) error {
				return links.WatchAddresses(ctx, func() { working(); p.Wake() })
			}})
			p.Unfinished(err)

			host, err := s.collect(resources.Model.Get(p))
			if err == nil {
				resources.HostFacts.Put(p, host)
			}
			return err
		},
	}
}

func (s Source) collect(model *config.Model) (render.Host, error) {
	hostname, err := s.hostname(model)
	if err != nil {
		return render.Host{}, fmt.Errorf("find the host's name: %w", err)
	}
	all, err := links.List()
	if err != nil {
		return render.Host{}, err
	}
	gateways, err := links.Gateways()
	if err != nil {
		return render.Host{}, err
	}
	servers, search := probe.Resolvers()
	// A local node sees the machine's programs, but has its own /run and /etc/containerd.
	var otherRuntime string
	if !s.SharedKernel {
		otherRuntime = probe.OtherRuntime(command.SearchPath())
	}
	var providerID string
	if s.ProviderID != nil {
		providerID = s.ProviderID()
	}
	return render.Host{
		Hostname:         hostname,
		Addresses:        nodeAddresses(all),
		Gateways:         gateways,
		Nameservers:      servers,
		SearchDomains:    search,
		PublicAddress:    s.PublicAddress,
		ProviderID:       providerID,
		Systemd:          probe.Systemd(),
		CgroupV2:         probe.CgroupV2(),
		HugeTLB:          probe.HugeTLB(),
		AppArmor:         probe.AppArmor() && !s.SharedKernel,
		CanLowerOOMScore: probe.CanLowerOOMScore(),
		SharedKernel:     s.SharedKernel,
		Users:            s.Users,
		OtherRuntime:     otherRuntime,
	}, nil
}
