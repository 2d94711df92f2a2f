package etcd

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/etcddata"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

var errCrash = errors.New("the agent has crashed")

// simulation is a node, its etcd and its cluster, around the real transition and step.
// Data is named by the cluster that it belongs to.
type simulation struct {
	t *testing.T
	// writes counts the changes to the disk and the cluster. The agent crashes before the write numbered crashAt.
	writes, crashAt int
	history         []string

	stored       *storedRecord
	data, staged string
	// running is the origin that etcd runs with, or nil.
	running *render.EtcdOrigin
	boot    int
	worker  bool
	// resetting is true during a reset. The agent stores that apart from the membership record.
	resetting bool

	// cluster is the cluster that lists this node, if any, and voter is whether it has a vote
	// there.
	cluster string
	voter   bool
	// founded are the tokens with which a cluster has been founded.
	founded map[string]bool
	origins int
	// recovery is the restored data of a recovery that was accepted, and is not done.
	recovery string
	// leaving is set while a request to leave has been accepted, and is not done.
	leaving bool
	// observed are the events that etcd has reported so far.
	observed []event
	phases   map[resources.EtcdPhase]bool
}

func (s *simulation) expect(ok bool, property string) {
	if !ok {
		s.t.Fatalf("%s\ncrash before write %d, after: %s\nrecord: %+v", property, s.crashAt, strings.Join(s.history, ", "), s.stored)
	}
}

func (s *simulation) write(change func()) error {
	if s.writes++; s.writes == s.crashAt {
		s.history = append(s.history, "CRASH")
		return errCrash
	}
	change()
	return nil
}

func (s *simulation) save(r record) error {
	stored := storedRecord(r.resource())
	s.expect(stored.Validate() == nil, "every stored record is valid")
	return s.write(func() { s.stored, s.phases[r.Phase] = &stored, true })
}

// perform takes the steps of etcddata.Dir.
func (s *simulation) perform(e effect) error {
	s.expect(s.running == nil, "data is moved only while etcd is stopped")
	if e == installRestored && s.staged == "" {
		return nil
	}
	s.expect(e != setDataAside || s.data == "" || s.cluster == "", "a member's data is set aside only by a reset or a recovery")
	if err := s.write(func() { s.data = "" }); err != nil || e == setDataAside {
		return err
	}
	return s.write(func() {
		if e == installRestored {
			s.data, s.cluster, s.voter, s.recovery, s.founded[s.staged] = s.staged, s.staged, true, "", true
		}
		s.staged = ""
	})
}

func (s *simulation) load() (record, error) {
	before, seen := noRecord, dataSeen{origin: s.running}
	if s.stored != nil {
		before = s.stored.record()
	}
	if s.data != "" {
		seen.contents = etcddata.OwnData
	}
	return step(s, before, seen)
}

func (s *simulation) apply(e event) error {
	before, err := s.load()
	if err == nil {
		_, err = step(s, before, e)
	}
	return err
}

func (s *simulation) observe(e event) error {
	s.observed = append(s.observed, e)
	return s.apply(e)
}

func (s *simulation) newOrigin(founder bool) *render.EtcdOrigin {
	s.origins++
	origin := &render.EtcdOrigin{Peers: []string{fmt.Sprint("origin ", s.origins)}}
	if founder {
		origin.Token = origin.Peers[0]
	}
	return origin
}

// pass does one thing that the controllers would do next.
func (s *simulation) pass() error {
	r, err := s.load()
	switch {
	case err != nil:
		return err
	case s.running != nil && (s.resetting || s.worker || r.keepsEtcdStopped()):
		s.running = nil
		return nil
	case s.resetting:
		if err = s.apply(wiped{}); err == nil {
			s.resetting = false
		}
		return err
	case s.worker:
		return s.apply(demoted{})
	case r.keepsEtcdStopped():
		return s.apply(stopped{fmt.Sprint(s.boot)})
	case r.Phase == resources.EtcdNone:
		// A join replaces the node's former member, which ends that one's etcd.
		if err := s.write(func() { s.cluster, s.voter, s.running = "theirs", false, nil }); err != nil {
			return err
		}
		return s.apply(joined{origin: s.newOrigin(false), id: "id", cluster: "theirs", peers: []string{"peer"}})
	default:
		return s.passAsMember(r)
	}
}

func (s *simulation) passAsMember(r record) error {
	switch {
	case s.running == nil && s.data == "" && r.Origin.Token != "":
		s.expect(!s.founded[r.Origin.Token], "no cluster is founded twice")
		s.running, s.data, s.cluster, s.voter, s.founded[r.Origin.Token] = r.Origin, r.Origin.Token, r.Origin.Token, true, true
	case s.cluster == "":
		return s.observe(unlisted{of: r.Origin})
	case s.running == nil:
		s.expect(s.data == "" || s.data == s.cluster, "etcd starts on the data of its own cluster")
		s.running, s.data = r.Origin, s.cluster
	case r.isLeaving() && s.cluster != "theirs":
		s.leaving = false // It is the only member.
		return s.apply(leaveRefused{of: r.Origin})
	case r.isLeaving():
		return s.write(func() { s.cluster = "" })
	case !s.voter:
		return s.write(func() { s.voter = true })
	default:
		return s.observe(promoted{of: r.Origin, id: "id", cluster: s.cluster})
	}
	return nil
}

// actions are what an operator, the other members or the hardware can do.
var actions = []struct {
	name string
	do   func(*simulation)
}{
	{"bootstrap", func(s *simulation) {
		if s.cluster == "" && s.running == nil && !s.worker && !s.resetting {
			_ = s.apply(bootstrapped{s.newOrigin(true)})
		}
	}},
	{"leave", func(s *simulation) {
		// Skip the request if the record is lost: the node would not know of a member to remove.
		if r, err := s.load(); err == nil && !s.resetting && (r.isMember() || s.cluster == "") && s.apply(leaveRequested{}) == nil {
			s.leaving = r.isMember()
		}
	}},
	{"recover", func(s *simulation) {
		origin := s.newOrigin(true)
		if r, err := s.load(); err != nil || r.Phase == resources.EtcdRecovering || s.worker || s.resetting {
			return
		}
		if s.write(func() { s.staged = origin.Token }) == nil && s.apply(restored{origin}) == nil {
			s.recovery, s.leaving = origin.Token, false
		}
	}},
	{"removed", func(s *simulation) {
		if s.cluster == "theirs" {
			s.cluster = ""
		}
	}},
	{"reset", func(s *simulation) { s.resetting, s.cluster, s.recovery, s.leaving = true, "", "", false }},
	{"reboot", func(s *simulation) { s.boot, s.running = s.boot+1, nil }},
	{"other type", func(s *simulation) { s.worker = !s.worker }},
	{"data lost", func(s *simulation) {
		// Data that is lost before the agent has seen it cannot be told from data that was never written.
		if s.stored != nil && s.stored.HasData {
			s.data, s.running, s.leaving = "", nil, false
		}
	}},
	{"record lost", func(s *simulation) { s.stored, s.recovery, s.leaving = nil, "", false }},
	{"late answers", func(s *simulation) {
		for _, e := range s.observed {
			// Deliver again each "not a member" answer about an earlier membership. It must not
			// affect the present one.
			if old, ok := e.(unlisted); ok && s.stored != nil && s.stored.Origin != nil && len(old.of.Peers) > 0 && old.of != s.stored.Origin {
				_ = s.apply(e)
			}
		}
	}},
}

// simulate runs the random history of a seed, and then lets the node converge.
func simulate(t *testing.T, seed uint64, crashAt int, phases map[resources.EtcdPhase]bool) (writes int) {
	s := &simulation{t: t, crashAt: crashAt, founded: map[string]bool{}, phases: phases, history: []string{fmt.Sprint("seed ", seed)}}
	passes := func(count int) {
		for range count {
			if err := s.pass(); err != nil && !errors.Is(err, errCrash) {
				s.expect(false, "a pass fails only by a crash, and not by: "+err.Error())
			}
			s.leaving = s.leaving && (s.cluster != "" || s.stored.Phase == resources.EtcdLeaving && s.data == "")
		}
	}
	random := rand.New(rand.NewPCG(seed, 0))
	for range 12 {
		action, count := actions[random.IntN(len(actions))], random.IntN(6)
		s.history = append(s.history, action.name, fmt.Sprint(count, " passes"))
		action.do(s)
		passes(count)
	}

	const enough = 12
	s.worker = false
	passes(enough)
	s.expect(s.recovery == "", "an accepted recovery is finished")
	s.expect(!s.leaving, "an accepted request to leave is finished or refused")
	s.boot, s.running = s.boot+1, nil
	passes(enough)
	s.expect(s.stored.Phase == resources.EtcdVoter && s.voter && s.running != nil && s.data == s.cluster, "after a reboot, the node is a voter with its cluster's data")
	return s.writes
}

func TestACrashAtAnyStepIsSurvived(t *testing.T) {
	phases, runs := map[resources.EtcdPhase]bool{}, 0
	for seed := range uint64(300) {
		for crashAt := range simulate(t, seed, 0, phases) {
			simulate(t, seed, crashAt+1, phases)
			runs++
		}
	}
	t.Logf("%d runs with a crash", runs)
	require.Len(t, phases, 9, "the histories reach every phase")
}
