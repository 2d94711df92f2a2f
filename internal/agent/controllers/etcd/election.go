package etcd

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/secrets"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/host/etcdpeer"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/resources"
)

const (
	electionLimit = 30 * time.Second
	// leastBackoff is added to the duration of a round to give the range of the random pause after
	// a tie.
	leastBackoff = 50 * time.Millisecond
)

var errOtherCandidate = errors.New("another control plane is being bootstrapped at the same time")

// election decides which control plane founds the cluster when several are bootstrapped at once.
//
// A node first marks itself a candidate. It then announces itself to every control plane that it
// knows of, that has announced itself to it, or that an answer names. So of two candidates that
// reach each other or a common third node, at least one sees the other. That one withdraws, and
// tries again after a random pause.
type election struct {
	// id lets this agent recognise its own announcement when it reaches itself by another name.
	id string
	// running allows one call of run at a time.
	running sync.Mutex

	mu        sync.Mutex
	candidate bool
	announced []string
}

func newElection() *election { return &election{id: rand.Text()} }

// peerState is what is known of another control plane. It is zero for one that does not answer.
type peerState struct {
	etcdpeer.Answer
	// serving is set if etcd listens on its host.
	serving bool
}

// run runs the election, and calls onWin if this node wins. It fails if another control plane runs
// etcd, or if refuse returns an error for its answer.
func (e *election) run(ctx context.Context, peers []string, ask func(context.Context, string) peerState, refuse func(string, etcdpeer.Answer) error, onWin func() error) error {
	e.running.Lock()
	defer e.running.Unlock()
	for limit := time.Now().Add(electionLimit); ; {
		began := time.Now()
		e.setCandidate(true)
		err := queryPeers(ctx, union(peers, e.announcedHosts()), ask, refuse)
		if err == nil {
			err = onWin()
		}
		e.setCandidate(false)
		if !errors.Is(err, errOtherCandidate) || time.Now().After(limit) {
			return err
		}
		if err := reconcile.Pause(ctx, mathrand.N(4*(time.Since(began)+leastBackoff))); err != nil {
			return err
		}
	}
}

// queryPeers asks the hosts for their state, and then the hosts that their answers name. It returns
// nil if none prevents this node from founding a cluster.
func queryPeers(ctx context.Context, hosts []string, ask func(context.Context, string) peerState, refuse func(string, etcdpeer.Answer) error) error {
	var (
		asked    []string
		conflict error
	)
	for len(hosts) > 0 && conflict == nil {
		states := make([]peerState, len(hosts))
		var group sync.WaitGroup
		for i, host := range hosts {
			group.Go(func() { states[i] = ask(ctx, host) })
		}
		group.Wait()

		var named []string
		for i, state := range states {
			if state.serving {
				return fmt.Errorf("%w: etcd runs on %s", resources.ErrBootstrapped, hosts[i])
			}
			if err := refuse(hosts[i], state.Answer); err != nil {
				return err
			}
			if state.Candidate {
				conflict = fmt.Errorf("%w, on %s; bootstrap only one", errOtherCandidate, hosts[i])
			}
			named = union(named, state.Peers)
		}
		asked = append(asked, hosts...)
		hosts = slices.DeleteFunc(named, func(host string) bool { return slices.Contains(asked, host) })
	}
	// A cancelled query looks like a host that is down, so a cancellation must be an error.
	return errors.Join(ctx.Err(), conflict)
}

// refuseFounders is the rule for a recovery: only another founder prevents it, since it replaces a
// cluster whose members are down.
func refuseFounders(host string, answer etcdpeer.Answer) error {
	if answer.Founder {
		return fmt.Errorf("%w: etcd is starting on %s", resources.ErrBootstrapped, host)
	}
	return nil
}

// refuseMembers is the rule for a bootstrap: any other member prevents it.
func refuseMembers(host string, answer etcdpeer.Answer) error {
	if answer.Member && !answer.Founder {
		return fmt.Errorf("%w: %s is a member of etcd", resources.ErrBootstrapped, host)
	}
	return refuseFounders(host, answer)
}

func (e *election) setCandidate(candidate bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.candidate = candidate
}

// recordHosts remembers the hosts of an announcement, and reports whether this node is a candidate.
func (e *election) recordHosts(hosts []string) (candidate bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.announced = union(e.announced, hosts)
	return e.candidate
}

func (e *election) announcedHosts() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.announced
}

// Announced handles another control plane's announcement: it records that node's hosts, and returns
// this node's state.
func (m *Membership) Announced(r resources.Reader, announcement etcdpeer.Announcement) (etcdpeer.Answer, error) {
	if announcement.Agent == m.election.id || resources.ControlPlane(r) == nil {
		return etcdpeer.Answer{}, nil
	}
	// Read the candidacy before the record. A winner writes its record before it ends its
	// candidacy, so in this order at least one of the two shows it.
	candidate := m.election.recordHosts(announcement.Hosts)
	// Storing the hosts matters only after an agent restart, so answer even if the disk is full.
	_ = m.apply(peersAnnounced{announcement.Hosts})
	m.mu.Lock()
	m.wake()
	m.mu.Unlock()
	self, current, err := m.self(r)
	return etcdpeer.Answer{
		Candidate: candidate, Member: current.isMember(), Peers: self.Peers,
		Founder: current.Phase == resources.EtcdFounding || current.Phase == resources.EtcdRecovering,
	}, err
}

// ask returns the function that finds out the state of another control plane.
func (m member) ask(r resources.Reader, agent string) func(context.Context, string) peerState {
	certs, own := resources.APICerts.Get(r), m.hosts()
	if node := resources.Node(r); node != nil {
		own = append(own, node.Names()...)
	}
	return func(ctx context.Context, host string) (state peerState) {
		// Skip this node. Answers name it too, and during a recovery its old etcd may still be
		// listening.
		if slices.Contains(own, host) {
			return state
		}
		var group sync.WaitGroup
		// A host that does not answer is left out of the election. If it founds a cluster too,
		// watch reports the split.
		group.Go(func() { state.Answer, _ = m.announce(ctx, certs, agent, host) })
		state.serving = len(etcdclient.Serving(ctx, m.CA, []string{host})) > 0
		group.Wait()
		return state
	}
}

func (m member) announce(ctx context.Context, certs *secrets.APICertsSpec, agent, host string) (etcdpeer.Answer, error) {
	if certs == nil || certs.Client == nil {
		return etcdpeer.Answer{}, errors.New("this node has no certificate for the Talos API yet")
	}
	pair, err := tls.X509KeyPair(certs.Client.Crt, certs.Client.Key)
	if err != nil {
		return etcdpeer.Answer{}, fmt.Errorf("read this node's client certificate: %w", err)
	}
	security := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: pki.Pool(pki.Bundle(certs.AcceptedCAs)), MinVersion: tls.VersionTLS13}
	return etcdpeer.Announce(ctx, security, net.JoinHostPort(host, strconv.Itoa(constants.ApidPort)), etcdpeer.Announcement{Agent: agent, Hosts: m.hosts()})
}
