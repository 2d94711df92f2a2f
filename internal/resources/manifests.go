package resources

import (
	"github.com/cosi-project/runtime/pkg/resource/meta"

	"github.com/tholepin/thole/internal/config"
)

// WantedManifests is one resource, so that no reader can see half of a config.
var WantedManifests = own[ManifestSet]("WantedManifests", meta.Sensitive, [2]string{"Hold", "hold"}).ID("local")

// ManifestSet is every object that a control plane wants in the cluster.
type ManifestSet struct {
	Node string `yaml:"node"`
	// Manifests are the IDs of those that are at hand, in order.
	Manifests []string       `yaml:"manifests"`
	Objects   []WantedObject `yaml:"objects"`
	// Hold says why nothing may be pruned, if that is so.
	Hold string `yaml:"hold,omitempty"`
}

// WantedObject is one object of a manifest.
type WantedObject struct {
	Manifest string `yaml:"manifest"`
	Builtin  bool   `yaml:"builtin,omitempty"`
	// IgnoredIn are the later manifests that have the object too.
	IgnoredIn []string      `yaml:"ignoredIn,omitempty"`
	Digest    string        `yaml:"digest"`
	Object    config.Object `yaml:"object"`
}

// ManifestObjects has the status of each object that is in a manifest, or was
// and is still in the cluster.
var ManifestObjects = own[ObjectStatus]("ManifestObjects", meta.NonSensitive,
	[2]string{"Manifest", "manifest"}, [2]string{"State", "state"}, [2]string{"Reason", "reason"})

// ObjectStatus never quotes an object's values.
type ObjectStatus struct {
	Manifest string      `yaml:"manifest"`
	State    ObjectState `yaml:"state"`
	Reason   string      `yaml:"reason"`
	// Namespace is where the object is, also if its manifest names none.
	Namespace string   `yaml:"namespace,omitempty"`
	IgnoredIn []string `yaml:"ignoredIn,omitempty"`
}

// ObjectState is what has become of an object.
type ObjectState string

// The states of an object.
const (
	ObjectPending ObjectState = "Pending"
	ObjectApplied ObjectState = "Applied"
	ObjectFailed  ObjectState = "Failed"
	// ObjectHeld exists, and its update has to wait.
	ObjectHeld ObjectState = "Held"
	// ObjectTakenOver belongs to Helm, Flux or Argo CD.
	ObjectTakenOver ObjectState = "TakenOver"
	// ObjectFinished is a Job that has had its run.
	ObjectFinished ObjectState = "Finished"
	// ObjectKept has left the manifests, and is not pruned.
	ObjectKept ObjectState = "Kept"
)

// ManifestErrors has the API server's own words on each failed object, which can
// quote the values of a Secret.
var ManifestErrors = own[ObjectError]("ManifestErrors", meta.Sensitive, [2]string{"Error", "error"})

// ObjectError is the whole text of an error.
type ObjectError struct {
	Error string `yaml:"error"`
}

// ReadyKubeAccess returns KubeAccess on a control plane whose API server is
// ready, and else nil. It also reads APIServerStatus.
func ReadyKubeAccess(r Reader) *Access {
	if server := APIServerStatus.Get(r); server == nil || !server.Ready {
		return nil
	}
	return KubeAccess.Get(r)
}
