package resources

import (
	"errors"
	"time"

	"github.com/cosi-project/runtime/pkg/resource/meta"

	"github.com/tholepin/thole/internal/render"
)

// EtcdMembership exists on a control plane once the agent has inspected etcd's data folder.
var EtcdMembership = own[Membership]("EtcdMemberships", meta.NonSensitive, [2]string{"Voting", "voting"}, [2]string{"Phase", "phase"}).ID("local")

// EtcdPhase is a stage in the life of a control plane's etcd member.
type EtcdPhase string

// The phases. Package etcd has the transitions between them.
const (
	// EtcdNone means that the node is not a member. It joins a cluster as soon as it finds one.
	EtcdNone EtcdPhase = "None"
	// EtcdFounding is the first member of a new cluster, until its etcd has answered.
	EtcdFounding EtcdPhase = "Founding"
	// EtcdLearner has been added to a cluster, and has no vote yet.
	EtcdLearner EtcdPhase = "Learner"
	// EtcdVoter is a full member.
	EtcdVoter EtcdPhase = "Voter"
	// EtcdLeaving is a voter that has been asked to leave, and is still a member.
	EtcdLeaving EtcdPhase = "Leaving"
	// EtcdLearnerLeaving is EtcdLeaving for a learner.
	EtcdLearnerLeaving EtcdPhase = "LearnerLeaving"
	// EtcdLeft has left on request. The node does not rejoin until its next boot, or until
	// it has been a worker.
	EtcdLeft EtcdPhase = "Left"
	// EtcdRemoved is EtcdLeft for a member that someone else removed.
	EtcdRemoved EtcdPhase = "Removed"
	// EtcdRecovering has a restored snapshot, which replaces its data once etcd has stopped.
	EtcdRecovering EtcdPhase = "Recovering"
)

// Membership is the state of this node's etcd member. Voting, Leaving, Left, Removed
// and Recovering are derived from Phase.
type Membership struct {
	Phase EtcdPhase `json:"phase,omitempty" yaml:"phase"`
	// Origin is nil until the node has founded or joined a cluster.
	Origin  *render.EtcdOrigin `json:"origin" yaml:"origin,omitempty"`
	ID      string             `json:"id,omitempty" yaml:"id,omitempty"`
	Cluster string             `json:"cluster,omitempty" yaml:"cluster,omitempty"`
	// Voting is false while the member is a learner.
	Voting bool `json:"voting" yaml:"voting"`
	// HasData is set once etcd has written its first data.
	HasData bool `json:"hasData" yaml:"hasData"`
	// Peers are the hosts of the other members as last seen. They are kept after the node
	// leaves, since the cluster's endpoint may be this node, and then leads to no other
	// member.
	Peers []string `json:"peers,omitempty" yaml:"peers,omitempty"`
	// SameNameMember is the ID of another member that has this node's name and was seen alive. A
	// join never removes it as a stale entry for this node.
	SameNameMember string `json:"namesake,omitempty" yaml:"namesake,omitempty"`

	// Leaving is true once the member's removal has been requested.
	Leaving bool `json:"leaving,omitempty" yaml:"leaving,omitempty"`
	// Left keeps etcd stopped.
	Left bool `json:"left,omitempty" yaml:"left,omitempty"`
	// LeftIn is the boot in which the node left. It joins again in the next.
	LeftIn string `json:"leftIn,omitempty" yaml:"leftIn,omitempty"`
	// Removed is set with Left if the node had not asked to leave.
	Removed bool `json:"removed,omitempty" yaml:"removed,omitempty"`
	// Recovering is set with Left while restored data waits for etcd to stop.
	Recovering bool `json:"recovering,omitempty" yaml:"recovering,omitempty"`
}

// The ways in which a change of etcd's members can be refused.
var (
	ErrSoleMember = errors.New("this is etcd's only voting member")
	ErrNoMember   = errors.New("etcd has no such member")
)

// EtcdSnapshots are the snapshots that a control plane keeps, by file name.
var EtcdSnapshots = own[Snapshot]("EtcdSnapshots", meta.NonSensitive, [2]string{"Size", "size"}, [2]string{"Path", "path"})

// Snapshot is a verified copy of etcd's database.
type Snapshot struct {
	Taken  time.Time `yaml:"taken"`
	Reason string    `yaml:"reason"`
	Size   int64     `yaml:"size"`
	Path   string    `yaml:"path"`
	// Earlier is set if the snapshot is not of the member's current data, but from before a reset
	// or a recovery. It may then be another cluster's.
	Earlier bool `yaml:"earlier,omitempty"`
}

// EtcdSaved names the etcd and API server images that may start, because the snapshot
// before that upgrade has been taken, has failed, or is not needed. It exists on a
// control plane.
var EtcdSaved = own[DataImages]("EtcdUpgrades", meta.NonSensitive, [2]string{"Etcd", "etcd"}, [2]string{"API server", "apiServer"}).ID("saved")

// DataImages are the images whose change can rewrite what etcd stores.
type DataImages struct {
	Etcd      string `json:"etcd" yaml:"etcd"`
	APIServer string `json:"apiServer" yaml:"apiServer"`
}

// Backup exists on a control plane that copies its snapshots to S3-compatible storage.
var Backup = own[BackupStatus]("EtcdBackups", meta.NonSensitive, [2]string{"URL", "url"}, [2]string{"Snapshot", "snapshot"}, [2]string{"Stored", "stored"}).ID("newest")

// BackupStatus says whether the newest snapshot has been uploaded.
type BackupStatus struct {
	URL      string `yaml:"url"`
	Snapshot string `yaml:"snapshot"`
	Stored   bool   `yaml:"stored"`
}
