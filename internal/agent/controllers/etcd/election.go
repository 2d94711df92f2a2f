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
	// leastBackoff is added to the time that a round took, to bound the random pause after a tie.
	leastBackoff = 50 * time.Millisecond
)

var errRival = errors.New("another control plane is being bootstrapped at the same time")

// election decides which of several control planes that are bootstrapped at once
// founds the cluster.
//
// A node becomes a candidate, and only then announces itself to every control plane that
// it knows of, that has announced itself, or that an answer names. So of two candidates
// that reach each other or a common third node, at least one sees the other. That one
// withdraws, and tries again after a random pause.
type election struct {
	// id tells this agent's announcements from those of others.
	id string
	// running is held for the length of run.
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

// run calls found, unless another control plane runs etcd, is refused by the given rule, or wins.
func (e *election) run(ctx context.Context, peers []string, ask func(context.Context, string) peerState, refuse func(string, etcdpeer.Answer) error, found func() error) error {
	e.running.Lock()
	defer e.running.Unlock()
	for limit := time.Now().Add(electionLimit); ; {
		began := time.Now()
		e.setCandidate(true)
		err := canvass(ctx, union(peers, e.announcedHosts()), ask, refuse)
		if err == nil {
			err = found()
		}
		e.setCandidate(false)
		if !errors.Is(err, errRival) || time.Now().After(limit) {
			return err
		}
		if err := reconcile.Pause(ctx, mathrand.N(4*(time.Since(began)+leastBackoff))); err != nil {
			return err
		}
	}
}

// canvass asks the hosts, and then those that their answers name.
func canvass(ctx context.Context, hosts []string, ask func(context.Context, string) peerState, refuse func(string, etcdpeer.Answer) error) error {
	var (
		asked []string
		rival error
	)
	for len(hosts) > 0 && rival == nil {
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
				rival = fmt.Errorf("%w, on %s; bootstrap only one", errRival, hosts[i])
			}
			named = union(named, state.Peers)
		}
		asked = append(asked, hosts...)
		hosts = slices.DeleteFunc(named, func(host string) bool { return slices.Contains(asked, host) })
	}
	// A question that was cut short says nothing about a host.
	return errors.Join(ctx.Err(), rival)
}

// refuseFounders is the rule for a recovery, which replaces a cluster whose members are down.
func refuseFounders(host string, answer etcdpeer.Answer) error {
	if answer.Founder {
		return fmt.Errorf("%w: etcd is starting on %s", resources.ErrBootstrapped, host)
	}
	return nil
}

// refuseMembers is the rule for a bootstrap.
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

// note remembers the hosts of an announcement, and reports whether this node is a candidate.
func (e *election) note(hosts []string) (candidate bool) {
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

// Announced takes note of another control plane, and returns this one's state.
func (m *Membership) Announced(r resources.Reader, announcement etcdpeer.Announcement) (etcdpeer.Answer, error) {
	if announcement.Agent == m.election.id || resources.ControlPlane(r) == nil {
		return etcdpeer.Answer{}, nil
	}
	// A candidate that wins writes its record before it ends its candidacy, so the record is read second.
	candidate := m.election.note(announcement.Hosts)
	// The stored hosts only outlast a restart of the agent. A full disk must not hide the answer.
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
		// Answers name this node too, and during a recovery its old etcd may still listen.
		if slices.Contains(own, host) {
			return state
		}
		var group sync.WaitGroup
		// A host that does not answer cannot take part. If it founds a cluster too, watch reports the split.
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
