// Package v1alpha1 has the kinds of the Cluster API provider. "make generate" makes their CRDs from
// these types, whose comments become the fields' descriptions.
//
// All that must survive "clusterctl move" is in a spec, because a move drops every status.
//
// +groupName=infrastructure.cluster.x-k8s.io
// +kubebuilder:object:generate=true
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is that of every kind here.
var GroupVersion = schema.GroupVersion{Group: "infrastructure.cluster.x-k8s.io", Version: "v1alpha1"}

// AddToScheme registers the kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&TholeHost{}, &TholeHostList{}, &TholeMachine{}, &TholeMachineList{}, &TholeMachineTemplate{}, &TholeMachineTemplateList{},
		&TholeCluster{}, &TholeClusterList{}, &TholeClusterTemplate{}, &TholeClusterTemplateList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

// Initialization is how Cluster API learns that an object can be used.
type Initialization struct {
	// provisioned stays true once it is.
	// +optional
	Provisioned bool `json:"provisioned,omitempty"`
}
