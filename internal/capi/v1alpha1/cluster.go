package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// TholeCluster gives a Cluster its endpoint and failure domains. The provider makes nothing for it.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=cluster-api
// +kubebuilder:printcolumn:name=Endpoint,type=string,JSONPath=.spec.controlPlaneEndpoint.host
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
type TholeCluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Spec TholeClusterSpec `json:"spec,omitzero"`
	// +optional
	Status TholeClusterStatus `json:"status,omitzero"`
}

// TholeClusterSpec is what Cluster API cannot know of the hosts' network.
type TholeClusterSpec struct {
	// controlPlaneEndpoint is a load balancer, or the control planes' shared address. The Cluster may give it instead.
	// +optional
	ControlPlaneEndpoint clusterv1.APIEndpoint `json:"controlPlaneEndpoint,omitzero"`
	// failureDomains are those of the hosts over which machines are to be spread.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=100
	FailureDomains []clusterv1.FailureDomain `json:"failureDomains,omitempty"`
}

// TholeClusterStatus has the fields of Cluster API's contract.
type TholeClusterStatus struct {
	// +optional
	Initialization Initialization `json:"initialization,omitzero"`
	// +optional
	FailureDomains []clusterv1.FailureDomain `json:"failureDomains,omitempty"`
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// TholeClusterTemplate is what a ClusterClass makes TholeClusters from.
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=cluster-api
type TholeClusterTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec TholeClusterTemplateSpec `json:"spec"`
}

// TholeClusterTemplateSpec has the template.
type TholeClusterTemplateSpec struct {
	Template TholeClusterTemplateResource `json:"template"`
}

// TholeClusterTemplateResource is the part of a TholeCluster that a user writes.
type TholeClusterTemplateResource struct {
	// +optional
	ObjectMeta clusterv1.ObjectMeta `json:"metadata,omitzero"`
	Spec       TholeClusterSpec     `json:"spec"`
}

// TholeClusterList is a list of TholeClusters.
// +kubebuilder:object:root=true
type TholeClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []TholeCluster `json:"items"`
}

// TholeClusterTemplateList is a list of TholeClusterTemplates.
// +kubebuilder:object:root=true
type TholeClusterTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []TholeClusterTemplate `json:"items"`
}
