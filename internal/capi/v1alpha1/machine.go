package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// TholeMachine gives a Machine a host of the pool.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=cluster-api
// +kubebuilder:printcolumn:name=Cluster,type=string,JSONPath=`.metadata.labels.cluster\.x-k8s\.io/cluster-name`
// +kubebuilder:printcolumn:name=Host,type=string,JSONPath=.spec.host.name
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type TholeMachine struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Spec TholeMachineSpec `json:"spec,omitzero"`
	// +optional
	Status TholeMachineStatus `json:"status,omitzero"`
}

// HostChoice says which hosts a machine may get.
type HostChoice struct {
	// hostSelector matches the labels of TholeHosts. Without it, any host will do.
	// +optional
	HostSelector *metav1.LabelSelector `json:"hostSelector,omitempty"`
}

// TholeMachineSpec is the choice, and what the provider has made of it.
type TholeMachineSpec struct {
	HostChoice `json:",inline"`
	// host is set by the provider, before it claims that host.
	// +optional
	Host *ChosenHost `json:"host,omitempty"`
	// providerID is set by the provider, once the host has its config.
	// +optional
	ProviderID string `json:"providerID,omitempty"`
}

// ChosenHost names a TholeHost, and the machine's claim on it.
type ChosenHost struct {
	Name    string `json:"name"`
	ClaimID string `json:"claimID"`
}

// TholeMachineStatus has the fields of Cluster API's contract.
type TholeMachineStatus struct {
	// +optional
	Initialization Initialization `json:"initialization,omitzero"`
	// +optional
	Addresses []clusterv1.MachineAddress `json:"addresses,omitempty"`
	// +optional
	FailureDomain string `json:"failureDomain,omitempty"`
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// TholeMachineTemplate is what a control plane or a MachineDeployment makes TholeMachines from.
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=cluster-api
type TholeMachineTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec TholeMachineTemplateSpec `json:"spec"`
}

// TholeMachineTemplateSpec has the template.
type TholeMachineTemplateSpec struct {
	Template TholeMachineTemplateResource `json:"template"`
}

// TholeMachineTemplateResource is the part of a TholeMachine that a user writes.
type TholeMachineTemplateResource struct {
	// +optional
	ObjectMeta clusterv1.ObjectMeta `json:"metadata,omitzero"`
	Spec       HostChoice           `json:"spec"`
}

// TholeMachineList is a list of TholeMachines.
// +kubebuilder:object:root=true
type TholeMachineList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []TholeMachine `json:"items"`
}

// TholeMachineTemplateList is a list of TholeMachineTemplates.
// +kubebuilder:object:root=true
type TholeMachineTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []TholeMachineTemplate `json:"items"`
}
