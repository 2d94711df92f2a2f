package etcd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/host/etcddata"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const uploadEntry = "etcd-upload"

// Bootstrap records that this control plane founds the cluster. It fails if this node, or a control
// plane that it knows of, already has etcd.
func (m *Membership) Bootstrap(ctx context.Context, r resources.Reader) error {
	self, current, err := m.candidate(r)
	if err != nil {
		return err
	}
	event := bootstrapped{origin: self.newCluster()}
	if _, _, err := transition(current, event); err != nil {
		return err
	}
	return m.election.run(ctx, self.Peers, self.ask(r, m.election.id), refuseMembers, func() error { return m.apply(event) })
}

// candidate returns this node as a member, or an error if it cannot be a cluster's first member.
func (m *Membership) candidate(r resources.Reader) (member, record, error) {
	self, current, err := m.self(r)
	if err == nil && len(self.PeerURLs) == 0 {
		err = errors.New("this host has no address for etcd; see 'talosctl get diagnostics'")
	}
	return self, current, err
}

func (m member) newCluster() *render.EtcdOrigin {
	origin := &render.EtcdOrigin{Token: rand.Text()}
	for _, url := range m.PeerURLs {
		origin.Peers = append(origin.Peers, m.Name+"="+url)
	}
	return origin
}

// Receive stores an uploaded snapshot for Recover. An interrupted upload is discarded.
func (m *Membership) Receive(snapshot io.Reader) error {
	m.recovery.Lock()
	defer m.recovery.Unlock()
	if err := m.store.Remove(uploadEntry); err != nil {
		return err
	}
	return files.WriteFrom(m.store.Path(uploadEntry), snapshot, files.Private)
}

// Recover records that this control plane founds a new cluster from the snapshot that Receive
// stored. The node may be the last member of a cluster that has lost its quorum.
func (m *Membership) Recover(ctx context.Context, r resources.Reader, skipHash bool) error {
	m.recovery.Lock()
	defer m.recovery.Unlock()
	upload := m.store.Path(uploadEntry)
	if _, err := os.Lstat(upload); errors.Is(err, fs.ErrNotExist) {
		return resources.PermanentError("this node has been sent no snapshot; use 'talosctl bootstrap --recover-from FILE'")
	}
	defer m.store.Remove(uploadEntry) //nolint:errcheck // The next upload replaces it.

	self, current, err := m.candidate(r)
	if err != nil {
		return err
	}
	event := restored{origin: self.newCluster()}
	if _, _, err := transition(current, event); err != nil {
		return err
	}
	ifAlone := func(then func() error) error {
		if _, err := etcdclient.QuorumMembers(ctx, self.CA, []string{etcdclient.Local}); err == nil {
			return fmt.Errorf("%w: etcd runs on this node, and has a quorum", resources.ErrBootstrapped)
		}
		return m.election.run(ctx, self.Peers, self.ask(r, m.election.id), refuseFounders, then)
	}
	if err := ifAlone(func() error { return nil }); err != nil {
		return err
	}
	if err := m.data.Stage(upload, skipHash, etcddata.FirstMember{Name: self.Name, Token: event.origin.Token, PeerURLs: self.PeerURLs}); err != nil {
		return err
	}
	// Check again: restoring a large snapshot takes long enough for the old cluster to have come
	// back.
	if err := ifAlone(func() error { return m.apply(event) }); err != nil {
		return errors.Join(err, m.data.Unstage())
	}
	return nil
}
