package etcd

import (
	"fmt"

	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// record is this node's etcd membership. resources.Membership describes its fields.
type record struct {
	Phase       resources.EtcdPhase
	Origin      *render.EtcdOrigin
	ID, Cluster string
	HasData     bool
	Peers       []string
	// SameNameID is resources.Membership's Namesake: a live member that has this node's name.
	SameNameID string
	LeftIn     string
}

var noRecord = record{Phase: resources.EtcdNone}

// isMember reports whether the node is in a cluster, and so runs etcd.
func (r record) isMember() bool { return r.Phase != resources.EtcdNone && !r.keepsEtcdStopped() }

func (r record) isLeaving() bool {
	return r.Phase == resources.EtcdLeaving || r.Phase == resources.EtcdLearnerLeaving
}

// isOut reports whether the node has left or been removed, and does not join again yet.
func (r record) isOut() bool {
	return r.Phase == resources.EtcdLeft || r.Phase == resources.EtcdRemoved
}

func (r record) keepsEtcdStopped() bool { return r.isOut() || r.Phase == resources.EtcdRecovering }

// resource returns the record as it is published and stored.
func (r record) resource() resources.Membership {
	return resources.Membership{
		Phase: r.Phase, Origin: r.Origin, ID: r.ID, Cluster: r.Cluster, HasData: r.HasData, Peers: r.Peers, SameNameMember: r.SameNameID, LeftIn: r.LeftIn,
		Voting:     r.Phase == resources.EtcdFounding || r.Phase == resources.EtcdVoter || r.Phase == resources.EtcdLeaving,
		Leaving:    r.isLeaving(),
		Left:       r.keepsEtcdStopped(),
		Removed:    r.Phase == resources.EtcdRemoved,
		Recovering: r.Phase == resources.EtcdRecovering,
	}
}

// storedRecord is a record on disk. Besides the phase it has the booleans that earlier releases
// stored instead, so that either release can read the other's file.
type storedRecord resources.Membership

const membershipEntry store.Mirrored[storedRecord] = "etcd-membership"

func (s storedRecord) record() record {
	return record{Phase: s.phase(), Origin: s.Origin, ID: s.ID, Cluster: s.Cluster, HasData: s.HasData, Peers: s.Peers, SameNameID: s.SameNameMember, LeftIn: s.LeftIn}
}

func (s storedRecord) phase() resources.EtcdPhase {
	switch {
	case s.Phase != "":
		return s.Phase
	case s.Recovering:
		return resources.EtcdRecovering
	case s.Removed:
		return resources.EtcdRemoved
	case s.Left:
		return resources.EtcdLeft
	case s.Origin == nil:
		return resources.EtcdNone
	case s.Leaving && s.Voting:
		return resources.EtcdLeaving
	case s.Leaving:
		return resources.EtcdLearnerLeaving
	case !s.Voting:
		return resources.EtcdLearner
	case s.ID == "" && s.Origin.Token != "":
		return resources.EtcdFounding
	default:
		return resources.EtcdVoter
	}
}

// Validate implements store.Validator.
func (s storedRecord) Validate() error {
	var valid bool
	switch s.phase() {
	case resources.EtcdNone:
		valid = s.Origin == nil && !s.Voting && !s.HasData
	case resources.EtcdLeft:
		valid = true // A node can be asked to leave before it has joined.
	case resources.EtcdFounding, resources.EtcdLearner, resources.EtcdVoter, resources.EtcdLeaving, resources.EtcdLearnerLeaving,
		resources.EtcdRemoved, resources.EtcdRecovering:
		valid = s.Origin != nil
	}
	if !valid {
		return fmt.Errorf("the phase %q is unknown, or does not fit the rest of the record", s.phase())
	}
	return nil
}
