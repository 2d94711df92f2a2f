package etcd

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"

	"github.com/tholepin/thole/internal/host/etcddata"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

var errForeignData = resources.PermanentError(fmt.Sprintf("%[1]s holds etcd data that is not owned by user %[2]d, as whom Thole runs etcd; "+
	"if it is this cluster's, run 'chown -R %[2]d:%[2]d %[1]s', and if it is another etcd's, give that etcd another folder", paths.EtcdData, hostspec.CurrentUsers.Etcd))

// event is a request or an observation that may change the record. An event with the field "of"
// refers to the membership that has this origin, and is ignored once that membership has ended.
type event interface{ isEvent() }

type (
	// dataSeen reports the contents of the data folder. It is applied before every other event.
	dataSeen struct {
		contents etcddata.Contents
		// origin is the one that a running etcd was started with, if the record has none.
		origin *render.EtcdOrigin
	}
	// bootstrapped is the request to found a cluster.
	bootstrapped struct{ origin *render.EtcdOrigin }
	// restored says that a snapshot has been staged as the data of a new cluster.
	restored struct{ origin *render.EtcdOrigin }
	// peersAnnounced gives the hosts of another control plane.
	peersAnnounced struct{ hosts []string }
	// sameNameSeen gives the ID of a live member that has this node's name.
	sameNameSeen struct{ id string }
	// joined says that a cluster has added this node as a learner.
	joined struct {
		origin      *render.EtcdOrigin
		id, cluster string
		peers       []string
	}
	// promoted says that the local member has answered, and is a voter.
	promoted struct {
		of          *render.EtcdOrigin
		id, cluster string
	}
	// listed says that the cluster's member list has this member. peers are the others' hosts.
	listed struct {
		of    *render.EtcdOrigin
		peers []string
		// firstStart is an updated origin, set while the member has never started. etcd's first
		// start fails unless --initial-cluster matches the current members.
		firstStart *render.EtcdOrigin
	}
	// unlisted says that the cluster no longer has this member.
	unlisted struct {
		of    *render.EtcdOrigin
		peers []string
	}
	// leaveRequested is the request to leave.
	leaveRequested struct{}
	// leaveRefused says that leaving would now cost the quorum.
	leaveRefused struct{ of *render.EtcdOrigin }
	// stopped says that etcd does not run, in the boot with the given ID if that is known.
	stopped struct{ boot string }
	// demoted says that the node is a worker, and that etcd does not run.
	demoted struct{}
	// wiped says that the node is being reset, and that etcd does not run.
	wiped struct{}
)

func (dataSeen) isEvent()       {}
func (bootstrapped) isEvent()   {}
func (restored) isEvent()       {}
func (peersAnnounced) isEvent() {}
func (sameNameSeen) isEvent()   {}
func (joined) isEvent()         {}
func (promoted) isEvent()       {}
func (listed) isEvent()         {}
func (unlisted) isEvent()       {}
func (leaveRequested) isEvent() {}
func (leaveRefused) isEvent()   {}
func (stopped) isEvent()        {}
func (demoted) isEvent()        {}
func (wiped) isEvent()          {}

// effect is a change to the data folder. It is made before the new record is stored, and is
// idempotent, so after a crash the old record leads to the same effect again.
type effect int

const (
	keepData effect = iota
	setDataAside
	installRestored
	// clearData sets the data aside, and drops a snapshot that was uploaded or staged.
	clearData
)

// transition returns the record after an event, and the effect to perform before storing it. An
// error refuses the event. An event that does not apply to the current phase changes nothing.
func transition(r record, e event) (record, effect, error) {
	switch e := e.(type) {
	case dataSeen:
		return r.withData(e)
	case bootstrapped:
		return r.begin(record{Phase: resources.EtcdFounding, Origin: e.origin})
	case joined:
		return r.begin(record{Phase: resources.EtcdLearner, Origin: e.origin, ID: e.id, Cluster: e.cluster, Peers: e.peers})
	case restored:
		if r.Phase == resources.EtcdRecovering {
			return r, keepData, fmt.Errorf("%w: a recovery is under way", resources.ErrBootstrapped)
		}
		return record{Phase: resources.EtcdRecovering, Origin: e.origin, HasData: r.HasData}, keepData, nil
	case leaveRequested:
		return r.requestLeave()
	case stopped:
		return r.afterStop(e.boot)
	case demoted:
		if r.isOut() {
			return r.ended(), setDataAside, nil
		}
	case wiped:
		return noRecord, clearData, nil
	case peersAnnounced:
		if r.Phase == resources.EtcdNone {
			r.Peers = union(r.Peers, e.hosts)
		}
	case sameNameSeen:
		if r.Phase == resources.EtcdNone {
			r.SameNameID = e.id
		}
	default:
		r = r.applyObservation(e)
	}
	return r, keepData, nil
}

// applyObservation applies an event that reports the member's state in the cluster.
func (r record) applyObservation(e event) record {
	isAbout := func(origin *render.EtcdOrigin) bool { return r.isMember() && reflect.DeepEqual(r.Origin, origin) }
	switch e := e.(type) {
	case promoted:
		if isAbout(e.of) {
			r.Phase, r.ID, r.Cluster = r.ifLeaving(resources.EtcdLeaving, resources.EtcdVoter), e.id, e.cluster
		}
	case listed:
		if isAbout(e.of) {
			r.Peers, r.Origin = e.peers, cmp.Or(e.firstStart, r.Origin)
		}
	case unlisted:
		if isAbout(e.of) {
			r.Phase, r.Peers = r.ifLeaving(resources.EtcdLeft, resources.EtcdRemoved), union(r.Peers, e.peers)
		}
	case leaveRefused:
		// Only a voter's leaving can cost the quorum.
		if isAbout(e.of) && r.isLeaving() {
			r.Phase = resources.EtcdVoter
		}
	}
	return r
}

func (r record) ifLeaving(then, otherwise resources.EtcdPhase) resources.EtcdPhase {
	if r.isLeaving() {
		return then
	}
	return otherwise
}

func (r record) withData(seen dataSeen) (record, effect, error) {
	switch hasData := seen.contents != etcddata.NoData; {
	case r.Origin == nil && seen.contents == etcddata.ForeignData:
		return r, keepData, errForeignData
	case r.Origin == nil && hasData:
		// The record has been lost. etcd ignores the origin's flags when it has data, so an empty
		// origin will do. Assume a voter: a learner is promoted regardless, whereas a voter
		// recorded as a learner would keep the API server from starting.
		r = record{Phase: resources.EtcdVoter, Origin: cmp.Or(seen.origin, &render.EtcdOrigin{}), HasData: true, Peers: r.Peers}
	case r.isMember() && r.HasData && !hasData:
		// The data has been lost. With its old origin, a founder would make a second cluster.
		r = r.ended()
	default:
		r.HasData = hasData
	}
	return r, keepData, nil
}

func (r record) begin(fresh record) (record, effect, error) {
	switch {
	case r.Phase == resources.EtcdNone:
		return fresh, keepData, nil
	case r.isOut():
		return r, keepData, resources.PermanentError("this node has left etcd; reboot or reset it first")
	default:
		return r, keepData, fmt.Errorf("%w: this node is a member of etcd", resources.ErrBootstrapped)
	}
}

func (r record) requestLeave() (record, effect, error) {
	switch r.Phase {
	case resources.EtcdRecovering:
		return r, keepData, errors.New("a recovery is under way")
	case resources.EtcdNone:
		r.Phase = resources.EtcdLeft
	case resources.EtcdLearner:
		r.Phase = resources.EtcdLearnerLeaving
	case resources.EtcdFounding, resources.EtcdVoter:
		r.Phase = resources.EtcdLeaving
	}
	return r, keepData, nil
}

func (r record) afterStop(boot string) (record, effect, error) {
	switch {
	case r.Phase == resources.EtcdRecovering:
		return record{Phase: resources.EtcdFounding, Origin: r.Origin, HasData: true}, installRestored, nil
	case !r.isOut():
		return r, keepData, nil
	case boot != "" && r.LeftIn != "" && r.LeftIn != boot:
		return r.ended(), setDataAside, nil
	default:
		r.LeftIn, r.HasData = cmp.Or(r.LeftIn, boot), false
		return r, setDataAside, nil
	}
}

// ended returns the record after a membership has ended. It keeps the peers, so that the node knows
// where to join.
func (r record) ended() record { return record{Phase: resources.EtcdNone, Peers: r.Peers} }
