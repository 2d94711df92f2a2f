package resources

import (
	"github.com/cosi-project/runtime/pkg/resource/meta"

	"github.com/tholepin/thole/internal/config"
)

// WantedManifests has the objects of all manifests in one resource, so that no reader
// can see half of a config.
var WantedManifests = own[ManifestSet]("WantedManifests", meta.Sensitive, [2]string{"Hold", "hold"}).ID("local")

// ManifestSet is every object that a control plane wants in the cluster.
type ManifestSet struct {
	Node string `yaml:"node"`
	// Manifests are the IDs of the manifests whose content is available, in order.
	Manifests []string       `yaml:"manifests"`
	Objects   []WantedObject `yaml:"objects"`
	// NoPruneReason, if not empty, is the reason why no object may be pruned for now.
	NoPruneReason string `yaml:"hold,omitempty"`
}

// WantedObject is one object of a manifest.
type WantedObject struct {
	Manifest string `yaml:"manifest"`
	Builtin  bool   `yaml:"builtin,omitempty"`
	// IgnoredIn are the later manifests that define the same object, and whose definitions
	// are ignored.
	IgnoredIn []string      `yaml:"ignoredIn,omitempty"`
	Digest    string        `yaml:"digest"`
	Object    config.Object `yaml:"object"`
}

// ManifestObjects has the status of each object that is in a manifest, or that has
// left the manifests and is still in the cluster.
var ManifestObjects = own[ObjectStatus]("ManifestObjects", meta.NonSensitive,
	[2]string{"Manifest", "manifest"}, [2]string{"State", "state"}, [2]string{"Reason", "reason"})

// ObjectStatus is the result of applying one object. It never quotes the object's
// values, which may be secret.
type ObjectStatus struct {
	Manifest string      `yaml:"manifest"`
	State    ObjectState `yaml:"state"`
	Reason   string      `yaml:"reason"`
	// Namespace is the object's actual namespace, even if its manifest names none.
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
	// ObjectDeferred is not yet created, updated or pruned, for the reason given.
	ObjectDeferred ObjectState = "Held"
	// ObjectTakenOver belongs to Helm, Flux or Argo CD.
	ObjectTakenOver ObjectState = "TakenOver"
	// ObjectFinished is a Job that has already run.
	ObjectFinished ObjectState = "Finished"
	// ObjectKept has left the manifests, and is not pruned.
	ObjectKept ObjectState = "Kept"
)

// ManifestErrors has the API server's full error for each failed object. It is
// sensitive because an error can quote the values of a Secret.
var ManifestErrors = own[ObjectError]("ManifestErrors", meta.Sensitive, [2]string{"Error", "error"})

// ObjectError is the whole text of an error.
type ObjectError struct {
	Error string `yaml:"error"`
}

// ReadyKubeAccess returns KubeAccess on a control plane whose API server is ready, and
// else nil. A controller that calls it needs APIServerStatus as an input too.
func ReadyKubeAccess(r Reader) *Access {
	if server := APIServerStatus.Get(r); server == nil || !server.Ready {
		return nil
	}
	return KubeAccess.Get(r)
}
