package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// TholeHost is a Linux host that the machines of its namespace may use. "thole capi register" prints it.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=cluster-api
// +kubebuilder:metadata:labels="clusterctl.cluster.x-k8s.io/move="
// +kubebuilder:printcolumn:name=State,type=string,JSONPath=.status.state
// +kubebuilder:printcolumn:name=Cluster,type=string,JSONPath=.spec.claim.cluster
// +kubebuilder:printcolumn:name=Machine,type=string,JSONPath=.spec.claim.machine
// +kubebuilder:printcolumn:name=CPUs,type=integer,JSONPath=.status.cpus
// +kubebuilder:printcolumn:name=Memory,type=string,JSONPath=.status.memory
// +kubebuilder:printcolumn:name=Address,type=string,JSONPath=.spec.address
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Version,type=string,priority=1,JSONPath=.status.version
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type TholeHost struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec TholeHostSpec `json:"spec"`
	// +optional
	Status TholeHostStatus `json:"status,omitzero"`
}

// TholeHostSpec says how to reach a host, and who has it.
type TholeHostSpec struct {
	// address is the IP address at which the management cluster reaches the host's port 50000.
	// +kubebuilder:validation:MaxLength=45
	// +kubebuilder:validation:XValidation:rule="isIP(self)",message="must be an IP address"
	Address string `json:"address"`
	// providerID names the host. That of a Node on it is this one, a slash and the claim's ID.
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="another host has this name; register this one with --name"
	ProviderID string `json:"providerID"`
	// credentialSecret names the Secret that has the pool's credential for this host.
	// +kubebuilder:validation:MinLength=1
	CredentialSecret string `json:"credentialSecret"`
	// failureDomain is matched with that of a Machine that has one.
	// +optional
	FailureDomain string `json:"failureDomain,omitempty"`
	// cordoned keeps new machines off the host. A machine that has it keeps it.
	// +optional
	Cordoned bool `json:"cordoned,omitempty"`
	// claim is set by the provider, from when a machine takes the host until the host is clean again.
	// +optional
	Claim *Claim `json:"claim,omitempty"`
}

// Claim is one machine's use of a host.
type Claim struct {
	// id is in the TholeMachine's spec too, and on the host once that has a config.
	// +kubebuilder:validation:Pattern=`^[0-9A-Za-z-]{1,64}$`
	ID string `json:"id"`
	// +optional
	Cluster string `json:"cluster,omitempty"`
	// +optional
	Machine string `json:"machine,omitempty"`
	// +optional
	TholeMachine string `json:"tholeMachine,omitempty"`
	// released has the host reset, and all of the cluster's data on it deleted.
	// +optional
	Released bool `json:"released,omitempty"`
}

// HostState sums up a host. The condition Ready has the reason.
// +kubebuilder:validation:Enum=Available;Unavailable;Cordoned;Claimed;Releasing
type HostState string

// The states of a host. Only one that is Available is given to a machine.
const (
	Available   HostState = "Available"
	Unavailable HostState = "Unavailable"
	Cordoned    HostState = "Cordoned"
	Claimed     HostState = "Claimed"
	Releasing   HostState = "Releasing"
)

// TholeHostStatus is what the host last answered.
type TholeHostStatus struct {
	// +optional
	State HostState `json:"state,omitempty"`
	// +optional
	CPUs int32 `json:"cpus,omitempty"`
	// +optional
	Memory *resource.Quantity `json:"memory,omitempty"`
	// +optional
	Hostname string `json:"hostname,omitempty"`
	// version is Thole's.
	// +optional
	Version string `json:"version,omitempty"`
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// TholeHostList is a list of TholeHosts.
// +kubebuilder:object:root=true
type TholeHostList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []TholeHost `json:"items"`
}
