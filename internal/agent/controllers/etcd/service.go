// Package etcd makes a control plane a member of its cluster's etcd, and decides how the member
// runs.
//
// A node gets into a cluster by founding it, which only a bootstrap or recovery request does, or by
// joining it as a learner (etcd's term for a member with no vote yet). Its origin says which, and
// has the values of etcd's --initial-cluster flags. The origin and the current phase are stored in
// a record. Only the pure function transition changes the record; the rest of the package observes
// etcd and acts on it.
//
// etcd never starts without a record, so lost data leads to a join and never to a second cluster. A
// lost record is rebuilt from the data. Data is set aside (renamed, not deleted) only once the node
// is out of its cluster.
package etcd

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/fileset"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

var (
	serviceSpec   = resources.ServiceSpecs.ID(render.EtcdService)
	serviceStatus = resources.ServiceStatuses.ID(render.EtcdService)
	program       = resources.Programs.ID(render.EtcdService)
)

// Service publishes etcd's service spec, and renews its certificates.
func Service() reconcile.Controller {
	return reconcile.Controller{
		Name:      "etcd-spec",
		Service:   render.EtcdService,
		Inputs:    resources.NodeAnd(resources.EtcdMembership, resources.EtcdSaved, program),
		Outputs:   []resources.Ref{resources.EtcdSpec, serviceSpec},
		Reconcile: reconcileService,
	}
}

func reconcileService(_ context.Context, p *reconcile.Pass) error {
	node := resources.ControlPlane(p)
	if node == nil {
		serviceSpec.Put(p, resources.ServiceSpec{Want: resources.Absent})
		return os.RemoveAll(paths.EtcdSecrets)
	}

	spec := node.EtcdSpec()
	resources.EtcdSpec.Put(p, spec)
	if len(spec.AdvertisedAddresses) == 0 || len(spec.ListenPeerAddresses) == 0 {
		return reconcile.Waiting("an address for etcd; 'talosctl get diagnostics' says if a subnet filter matches none")
	}
	membership, binary := resources.EtcdMembership.Get(p), program.Get(p)
	if membership != nil && membership.Left {
		serviceSpec.Put(p, resources.ServiceSpec{Want: resources.Stopped})
		return nil
	}
	if membership == nil || membership.Origin == nil {
		// Remove any earlier spec: starting etcd with it could found the cluster a second time.
		serviceSpec.Remove(p)
		return reconcile.Waiting("this node to found or join etcd")
	}
	if binary == nil || binary.Image != spec.Image {
		return reconcile.Waiting("the etcd program")
	}

	if saved := resources.EtcdSaved.Get(p); saved == nil || saved.Etcd != spec.Image {
		return reconcile.Waiting("the snapshot before an upgrade")
	}

	service, findings := render.Etcd(spec, *membership.Origin, node.Secrets(), node.Names())
	if err := findings.Err(); err != nil {
		return err
	}
	// Tie the spec to this origin, so that it is never replaced by a stored spec of an earlier
	// membership, whose flags could found the cluster a second time.
	run, secrets := resources.RunService(binary.Path, fmt.Sprint(*membership.Origin), service)
	due, err := fileset.Write(secrets, time.Now())
	if err != nil {
		return err
	}
	p.At(due)
	serviceSpec.Put(p, run)
	return nil
}

// Probe passes if a read through the local member reaches a quorum.
func Probe(ctx context.Context) error {
	certificate, err := tls.LoadX509KeyPair(paths.EtcdClientCert, paths.EtcdClientCert)
	if err != nil {
		return fmt.Errorf("read etcd's client certificate: %w", err)
	}
	ca, err := os.ReadFile(paths.EtcdCA)
	if err != nil {
		return fmt.Errorf("read etcd's CA: %w", err)
	}
	endpoint := probe.NewEndpoint(render.LocalEtcd+"/health", &tls.Config{Certificates: []tls.Certificate{certificate}, RootCAs: pki.Pool(ca), MinVersion: tls.VersionTLS12})
	defer endpoint.Close()
	return endpoint.Check(ctx)
}
