package member

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/metadata"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// leaveTimeout is how long one attempt to leave etcd may take.
const leaveTimeout = 15 * time.Second

// Pooled is a host that is registered for a Cluster API pool, reached with the pool's credential.
// That works with or without a config.
type Pooled struct{ node Node }

// NewPooled takes the host's certificate, and the pool's certificate followed by its key, in PEM.
func NewPooled(address netip.Addr, host, client []byte) (Pooled, error) {
	security, err := pki.Pinned(client, host)
	if err != nil {
		return Pooled{}, err
	}
	security.ServerName = resources.PoolServerName
	return Pooled{Node{Address: address, Credentials: Credentials{security}}}, nil
}

// PoolObservation is the state of a host of a pool.
type PoolObservation struct {
	resources.PoolHostStatus
	// Claim has no ID on a host that is clean.
	Claim     resources.Claim
	Resetting bool
	// Version is Thole's.
	Version string
	Host    render.Host
}

// Observe reads the host's state.
func (p Pooled) Observe(ctx context.Context) (o PoolObservation, err error) {
	err = p.node.call(ctx, probeTimeout, func(ctx context.Context, c *connection) error {
		status, err := optional(ctx, c, resources.PoolHost)
		if err != nil {
			return err
		} else if status == nil {
			return errors.New("its agent is starting")
		}
		o.PoolHostStatus = *status
		host, hostErr := optional(ctx, c, resources.HostFacts)
		if host != nil {
			o.Host = *host
		}
		release, releaseErr := optional(ctx, c, resources.Release)
		if release != nil {
			o.Version = release.Running
		}
		claim, claimErr := optional(ctx, c, resources.PoolClaim)
		if claim != nil {
			o.Claim = *claim
		}
		intent, intentErr := optional(ctx, c, resources.Intent)
		o.Resetting = intent != nil && intent.Action == resources.Reset
		return errors.Join(hostErr, releaseErr, claimErr, intentErr)
	})
	return o, err
}

// AwaitObservation is Observe, once the host answers.
func (p Pooled) AwaitObservation(ctx context.Context) (o PoolObservation, err error) {
	err = await(ctx, func(string) {}, func() (string, error) {
		if o, err = p.Observe(ctx); err != nil {
			return "its API: " + err.Error(), nil
		}
		return "", nil
	})
	return o, err
}

func forClaim(ctx context.Context, claim string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, resources.PoolClaimKey, claim)
}

// Configure gives the host its first config. The host refuses if it has another claim.
func (p Pooled) Configure(ctx context.Context, claim string, config []byte) error {
	return p.node.giveFirstConfig(forClaim(ctx, claim), false, config)
}

// LeaveEtcd takes a control plane out of etcd, if it is a member and that costs no quorum.
func (p Pooled) LeaveEtcd(ctx context.Context, claim string) error {
	ctx, cancel := context.WithTimeout(forClaim(ctx, claim), leaveTimeout)
	defer cancel()
	return p.node.LeaveEtcd(ctx, func(string) {})
}

// Release begins a reset that deletes all of the cluster's data. The host refuses unless it has that claim.
func (p Pooled) Release(ctx context.Context, claim string) error {
	return p.node.call(forClaim(ctx, claim), callTimeout, func(ctx context.Context, c *connection) error {
		_, err := c.Reset(ctx, &machine.ResetRequest{})
		return err
	})
}
