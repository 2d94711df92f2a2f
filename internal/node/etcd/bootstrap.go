package etcd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"

	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/host/etcddata"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const uploadEntry = "etcd-upload"

// Bootstrap records that this control plane founds the cluster, unless it or a
// control plane that it knows of has etcd already.
func (m *Membership) Bootstrap(ctx context.Context, r resources.Reader) error {
	self, err := m.founder(ctx, r)
	if err != nil {
		return err
	}
	return m.begin(resources.Membership{Origin: self.newCluster(), Voting: true})
}

// founder returns this node, if no control plane that it knows of runs etcd.
func (m *Membership) founder(ctx context.Context, r resources.Reader) (member, error) {
	self, _, err := m.self(r)
	if err != nil {
		return self, err
	}
	if len(self.PeerURLs) == 0 {
		return self, errors.New("this host has no address for etcd; see 'talosctl get diagnostics'")
	}
	if running := etcdclient.Serving(ctx, self.CA, self.Peers); len(running) > 0 {
		return self, fmt.Errorf("%w: etcd runs on %s", resources.ErrBootstrapped, running[0])
	}
	return self, ctx.Err()
}

func (m member) newCluster() *render.EtcdOrigin {
	origin := &render.EtcdOrigin{Token: rand.Text()}
	for _, url := range m.PeerURLs {
		origin.Peers = append(origin.Peers, m.Name+"="+url)
	}
	return origin
}

// begin records a membership, if there is none.
func (m *Membership) begin(fresh resources.Membership) error {
	_, err := m.update(func(record *resources.Membership) error {
		switch {
		case record.Left && !record.Recovering:
			return errors.New("this node has left etcd; reboot or reset it first")
		case record.Origin != nil:
			return fmt.Errorf("%w: this node is a member of etcd", resources.ErrBootstrapped)
		}
		*record = fresh
		return nil
	})
	return err
}

// Receive keeps a snapshot for Recover. One that breaks off is not kept.
func (m *Membership) Receive(snapshot io.Reader) error {
	m.recovery.Lock()
	defer m.recovery.Unlock()
	if err := m.store.Remove(uploadEntry); err != nil {
		return err
	}
	return files.WriteFrom(m.store.Path(uploadEntry), snapshot, files.Private)
}

// Recover records that this control plane founds a cluster from the snapshot that
// it has received. It may be the last member of one that has lost its quorum.
func (m *Membership) Recover(ctx context.Context, r resources.Reader, skipHash bool) error {
	m.recovery.Lock()
	defer m.recovery.Unlock()
	upload := m.store.Path(uploadEntry)
	if !files.Exists(upload) {
		return errors.New("this node has been sent no snapshot; use 'talosctl bootstrap --recover-from FILE'")
	}
	defer m.store.Remove(uploadEntry) //nolint:errcheck // The next upload replaces it.

	self, err := m.mayRecover(ctx, r)
	if err != nil {
		return err
	}
	origin := self.newCluster()
	if err := m.data.Stage(upload, skipHash, etcddata.Founder{Name: self.Name, Token: origin.Token, PeerURLs: self.PeerURLs}); err != nil {
		return err
	}
	// A large snapshot takes long enough for a cluster to have come back.
	if _, err := m.mayRecover(ctx, r); err != nil {
		return errors.Join(err, m.data.Unstage())
	}
	_, err = m.update(func(record *resources.Membership) error {
		*record = resources.Membership{Origin: origin, HasData: record.HasData, Left: true, Recovering: true}
		return nil
	})
	return err
}

func (m *Membership) mayRecover(ctx context.Context, r resources.Reader) (member, error) {
	self, err := m.founder(ctx, r)
	if err != nil {
		return self, err
	}
	if _, err := etcdclient.Agreed(ctx, self.CA, []string{etcdclient.Local}); err == nil {
		return self, fmt.Errorf("%w: etcd runs on this node, and has a quorum", resources.ErrBootstrapped)
	}
	record, err := m.current()
	if record.Recovering {
		return self, fmt.Errorf("%w: a recovery is under way", resources.ErrBootstrapped)
	}
	return self, errors.Join(err, ctx.Err())
}
