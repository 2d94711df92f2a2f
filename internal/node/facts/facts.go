// Package facts publishes what the node knows about its host: its name, its
// addresses and what its kernel can do.
package facts

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/cosi-project/runtime/pkg/state"

	"github.com/tholepin/thole/internal/host/links"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/store"
)

const (
	controllerName = "host-facts"
	// recheckPeriod catches what sends no event: DNS servers, and a new default route.
	recheckPeriod = 15 * time.Second

	// hostnameEntry pins the host's name once the node has a config, because DHCP
	// or cloud-init may rename the host, and a Node cannot be renamed.
	hostnameEntry store.Entry[string] = "hostname"
)

// Source looks at the host.
type Source struct {
	Store        *store.Store
	SharedKernel bool
}

// Seed puts the facts in the state before any controller runs.
func (s Source) Seed(ctx context.Context, st state.State) error {
	host, err := s.look(false)
	if err != nil {
		return err
	}
	return st.Create(ctx, resources.HostFacts.New(host), state.WithCreateOwner(controllerName))
}

// Controller keeps the facts true.
func (s Source) Controller() reconcile.Controller {
	return reconcile.Controller{
		Name:    controllerName,
		Inputs:  []resources.Ref{resources.Model},
		Outputs: []resources.Ref{resources.HostFacts},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			p.After(recheckPeriod)
			_, err := p.Go(reconcile.Task{Name: "addresses", Work: func(ctx context.Context, working func()) error {
				return links.WatchAddresses(ctx, func() { working(); p.Wake() })
			}})
			p.Unfinished(err)

			host, err := s.look(resources.Model.Get(p) != nil)
			if err == nil {
				resources.HostFacts.Put(p, host)
			}
			return err
		},
	}
}

func (s Source) look(configured bool) (render.Host, error) {
	hostname, err := s.hostname(configured)
	if err != nil {
		return render.Host{}, fmt.Errorf("find the host's name: %w", err)
	}
	all, err := links.List()
	if err != nil {
		return render.Host{}, err
	}
	servers, search := probe.Resolvers()
	return render.Host{
		Hostname:         hostname,
		Addresses:        nodeAddresses(all),
		Nameservers:      servers,
		SearchDomains:    search,
		Systemd:          probe.Systemd(),
		CgroupV2:         probe.CgroupV2(),
		HugeTLB:          probe.HugeTLB(),
		AppArmor:         probe.AppArmor() && !s.SharedKernel,
		CanLowerOOMScore: probe.CanLowerOOMScore(),
		SharedKernel:     s.SharedKernel,
	}, nil
}

func (s Source) hostname(pin bool) (string, error) {
	if pin {
		return hostnameEntry.Once(s.Store, os.Hostname)
	}
	pinned, err := hostnameEntry.Load(s.Store)
	if pinned != nil {
		return *pinned, nil
	}
	if err != nil {
		return "", err
	}
	return os.Hostname()
}
