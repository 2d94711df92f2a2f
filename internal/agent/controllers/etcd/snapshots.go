package etcd

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/siderolabs/crypto/x509"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	savedEntry store.Mirrored[resources.DataImages] = "etcd-saved-for"

	snapshotTimeout = 5 * time.Minute
)

var snapshotRetry = reconcile.Backoff{First: time.Second, Longest: 5 * time.Minute}

// snapshot saves and verifies a snapshot of the local member. The reason, one
// word, becomes part of the file's name.
func (m *Membership) snapshot(ctx context.Context, ca *x509.PEMEncodedCertificateAndKey, reason string) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("save a snapshot of etcd: %w", err)
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
	defer cancel()
	client, err := etcdclient.Dial(ctx, ca, etcdclient.Local)
	if err != nil {
		return err
	}
	defer client.Close()
	status, err := etcdclient.Status(ctx, client)
	if err != nil {
		return err
	}
	stream, err := client.SnapshotWithVersion(ctx)
	if err != nil {
		return err
	}
	defer stream.Snapshot.Close()
	return m.snapshots.add(stream.Snapshot, status.DbSize, reason, time.Now())
}

// Snapshots saves etcd at an interval, unless that is zero, and before an upgrade.
// It keeps the newest few.
func (m *Membership) Snapshots(every time.Duration, kept int) reconcile.Controller {
	m.snapshots.kept = max(kept, 1)
	return reconcile.Controller{
		Name:    resources.EtcdSnapshotsSuffix[1:],
		Inputs:  resources.NodeAnd(resources.EtcdMembership, serviceStatus),
		Outputs: []resources.Ref{resources.EtcdSnapshots, resources.EtcdSaved},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			m.snapshots.mu.Lock()
			m.snapshots.wake = p.Wake
			m.snapshots.mu.Unlock()

			node, membership := resources.ControlPlane(p), resources.EtcdMembership.Get(p)
			if node == nil {
				return savedEntry.Remove(m.store)
			}
			if membership == nil {
				return reconcile.Waiting("the state of etcd")
			}
			p.Unfinished(m.beforeUpgrade(p, node, membership.Voting && membership.HasData))

			snapshots, err := m.snapshots.list()
			p.Unfinished(err)
			markEarlier(snapshots, m.data.Created(), time.Now())
			for _, snapshot := range snapshots {
				resources.EtcdSnapshots.ID(filepath.Base(snapshot.Path)).Put(p, snapshot)
			}
			if every > 0 && membership.Voting && serviceStatus.Get(p).IsHealthy() {
				p.Unfinished(m.onSchedule(p, node, nextDue(snapshots, every, time.Now())))
			}
			return nil
		},
	}
}

// markEarlier marks the snapshots from before the member's data was created, if there is any. A
// time in the future comes from a wrong clock, and says nothing.
func markEarlier(snapshots []resources.Snapshot, created, now time.Time) {
	for i, snapshot := range snapshots {
		snapshots[i].Earlier = created.IsZero() || !created.After(now) && snapshot.Taken.Before(created.Truncate(time.Second))
	}
}

// nextDue returns when the next scheduled snapshot is due. It counts from the newest of the current data, so
// an agent restart neither delays nor repeats one. A snapshot dated in the future was taken with a
// wrong clock, and is ignored.
func nextDue(snapshots []resources.Snapshot, every time.Duration, now time.Time) time.Time {
	var due time.Time
	for _, snapshot := range snapshots {
		if !snapshot.Earlier && !snapshot.Taken.After(now) {
			due = snapshot.Taken.Add(every)
		}
	}
	return due
}

func (m *Membership) onSchedule(p *reconcile.Pass, node *render.Node, due time.Time) error {
	if time.Now().Before(due) {
		p.At(due)
		return nil
	}
	_, err := p.Go(reconcile.Task{Name: "scheduled", Key: due, Retry: snapshotRetry, Work: func(ctx context.Context, _ func()) error {
		return m.snapshot(ctx, node.ControlPlane.Etcd.CA, "scheduled")
	}})
	return err
}

// beforeUpgrade takes a snapshot when the image of etcd or the API server changes, and then
// publishes EtcdSaved, which lets the new images start. It tries once and only logs a failure,
// because the new image may be the fix for a broken etcd.
func (m *Membership) beforeUpgrade(p *reconcile.Pass, node *render.Node, hasData bool) error {
	wanted := resources.DataImages{Etcd: node.ControlPlane.Etcd.Image, APIServer: node.ControlPlane.APIServer.Image}
	saved, loadErr := savedEntry.Load(m.store)
	if saved != nil && *saved != wanted && hasData {
		log := p.Log
		done, _ := p.Go(reconcile.Task{Name: "upgrade", Key: wanted, Work: func(ctx context.Context, _ func()) error {
			if err := m.snapshot(ctx, node.ControlPlane.Etcd.CA, "upgrade"); err != nil && ctx.Err() == nil {
				log.Warn("upgrading with no fresh snapshot: " + err.Error())
			}
			return nil
		}})
		if !done {
			resources.EtcdSaved.Put(p, *saved)
			return reconcile.Waiting("a snapshot of etcd before the upgrade")
		}
	}
	resources.EtcdSaved.Put(p, wanted)
	return errors.Join(loadErr, savedEntry.Save(m.store, wanted))
}
