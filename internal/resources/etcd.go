package resources

import (
	"github.com/cosi-project/runtime/pkg/resource/meta"

	"github.com/tholepin/thole/internal/render"
)

// EtcdMembership exists on a control plane as soon as it has looked at its disk.
var EtcdMembership = own[Membership]("EtcdMemberships", meta.NonSensitive, [2]string{"Voting", "voting"}).ID("local")

// Membership is this node's place in etcd.
type Membership struct {
	// Origin is nil until the node has founded or joined a cluster.
	Origin *render.EtcdOrigin `json:"origin" yaml:"origin,omitempty"`
	ID     string             `json:"id,omitempty" yaml:"id,omitempty"`
	// Voting is false while the member is a learner.
	Voting bool `json:"voting" yaml:"voting"`
	// HasData is set once etcd has written its first data.
	HasData bool `json:"hasData" yaml:"hasData"`
	// Left keeps etcd stopped.
	Left bool `json:"left,omitempty" yaml:"left,omitempty"`
}
