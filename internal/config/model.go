// Package config turns the text of a Talos machine config into one typed Model,
// and findings about it.
//
// "Machinery" is Talos's Go library, which defines the config's types. This package is
// the only reader of its config accessors, so a new spelling of a field changes this
// package alone. It checks the YAML before machinery sees it: machinery panics on some
// input, gives no line numbers, and quotes values, which may be secret. It reads the
// documents of Talos 1.14 itself, and both forms of a setting give the same Model.
//
// A finding never contains the value of a secret field. No field is silently ignored:
// each is applied, reported as not applied, or refused.
//
// docs/architecture.md has the steps to support another field.
package config

import (
	"io/fs"
	"net/netip"
	"time"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
)

// Model is what a machine config asks for, with defaults filled in.
type Model struct {
	Debug bool
	Type  machine.Type
	// Hostname is empty when the node takes the host's name.
	Hostname string
	Machine  Trust
	Cluster  Cluster
	Network  Network
	Kubelet  Kubelet
	Node     NodeMetadata
	Pods     []Object
	// KubePrismPort is zero when KubePrism, the node's own load balancer for the
	// Kubernetes API, is off.
	KubePrismPort uint16
	Discovery     Discovery
	// KubeSpan is nil when KubeSpan, Talos's WireGuard mesh between the nodes, is off.
	KubeSpan *KubeSpan
	// Env is the environment of the services; its proxy settings apply to downloads too.
	Env map[string]string
	// TrustedRoots are PEM certificates that downloads and pulls trust besides the host's.
	TrustedRoots []string
	Registries   Registries
	HostChanges  HostChanges
	Resolver     Resolver
	Runtime      Runtime
	// EventSink is the "host:port" that events are sent to, if any.
	EventSink string
	LogSinks  []LogSink
	// ControlPlane is nil on a worker.
	ControlPlane *ControlPlane
}

// Object is YAML that the config passes on to another program.
type Object = map[string]any

// Args are extra flags. A flag with several values is given several times.
type Args = map[string][]string

// Trust is the CA, join token and extra certificate names of the Talos API or of Kubernetes.
type Trust struct {
	// CA has no key on a worker, and is nil there if only accepted CAs are given.
	CA *x509.PEMEncodedCertificateAndKey
	// AcceptedCAs includes CA.
	AcceptedCAs []*x509.PEMEncodedCertificate
	Token       string
	CertSANs    []string
}

// Cluster is what every node knows about its cluster.
type Cluster struct {
	Trust
	ID, Name, Secret      string
	Endpoint              Endpoint
	LocalAPIServerPort    uint16
	ExternalCloudProvider bool
}

// Endpoint is where the Kubernetes API is reached.
type Endpoint struct {
	URL  string
	Host string
	Port uint16
}

// Network is the cluster's network.
type Network struct {
	// CNI is "flannel", "custom", "none" or ClusterCNI.
	CNI            string
	DNSDomain      string
	PodSubnets     []netip.Prefix
	ServiceSubnets []netip.Prefix
}

// ClusterCNI is the CNI of a worker whose config names none, and that learns it from its cluster.
const ClusterCNI = ""

// Kubelet configures the kubelet.
type Kubelet struct {
	Image              string
	ClusterDNS         []netip.Addr
	ExtraArgs          Args
	ExtraConfig        Object
	NodeIP             SubnetFilter
	SeccompDefault     bool
	RegisterWithFQDN   bool
	SkipRegistration   bool
	NoManifestsFolder  bool
	CredentialProvider Object
	// SeccompProfiles are by file name.
	SeccompProfiles map[string]Object
}

// NodeMetadata is what the node puts on its Node object. A taint's value is
// "value:Effect" or "Effect".
type NodeMetadata struct {
	Labels, Annotations, Taints map[string]string
}

// Discovery says how the node finds its peers.
type Discovery struct {
	Enabled    bool
	Kubernetes bool
	// Service is the URL of the discovery service, or empty.
	Service string
}

// ControlPlane is what only a control plane knows.
type ControlPlane struct {
	AggregatorCA *x509.PEMEncodedCertificateAndKey
	// AcceptedAggregatorCAs are trusted besides AggregatorCA.
	AcceptedAggregatorCAs []*x509.PEMEncodedCertificate
	ServiceAccountKey     *x509.PEMEncodedKey
	// AcceptedAccountKeys are public keys, in PEM, whose service account tokens are valid too.
	AcceptedAccountKeys []string
	// Encryption is the body of an EncryptionConfiguration. It is nil if nothing is encrypted.
	Encryption Object
	// SecretboxKey and AESCBCKey repeat Encryption's first key of each kind. They are only for
	// scripts, which could read them in the first release's resource.
	SecretboxKey, AESCBCKey string

	AdminCertLifetime time.Duration
	AllowScheduling   bool
	// Unlabelled is true if the Node is not to get the label of a control plane.
	Unlabelled bool

	APIServer, ControllerManager, Scheduler Component

	Admission   []k8s.AdmissionPluginSpec
	AuditPolicy Object
	Authorizers []k8s.AuthorizationAuthorizersSpec
	// Authentication is the body of an AuthenticationConfiguration, if there is one.
	Authentication Object
	// NoStartupProbe lets the API server take any time to start.
	NoStartupProbe  bool
	SchedulerConfig Object

	Etcd      Etcd
	Proxy     Proxy
	CoreDNS   CoreDNS
	Manifests []Manifest

	VIPs []VIP
	// APIAccess is nil unless pods may ask for credentials for the Talos API.
	APIAccess *APIAccess
}

// VIP is a virtual IP: an address that is assigned to one control plane at a time.
type VIP struct {
	// Field is where the config gives it.
	Field string
	// Link is the link's name in the config, which may not be its name on this
	// host. It is empty if the config selects the link in another way.
	Link    string
	Address netip.Addr
}

// APIAccess says which namespaces' pods may use the Talos API, and with which roles.
type APIAccess struct {
	Roles, Namespaces []string
}

// KubeSpan configures the WireGuard mesh.
type KubeSpan struct {
	AdvertiseKubernetesNetworks bool
	AllowDownPeerBypass         bool
	HarvestExtraEndpoints       bool
	MTU                         uint32
	EndpointFilter              SubnetFilter
	ExcludeAdvertisedNetworks   []netip.Prefix
	ExtraEndpoints              []netip.AddrPort
}

// Component is one of the control plane's three pods.
type Component struct {
	Disabled  bool
	Image     string
	ExtraArgs Args
	Volumes   []k8s.ExtraVolume
	Env       map[string]string
	Resources k8s.Resources
}

// Etcd configures the local etcd member.
type Etcd struct {
	Image              string
	CA                 *x509.PEMEncodedCertificateAndKey
	ExtraArgs          Args
	Advertised, Listen SubnetFilter
}

// Proxy configures kube-proxy.
type Proxy struct {
	Disabled    bool
	Image, Mode string
	ExtraArgs   Args
	// Config has fields of a KubeProxyConfiguration.
	Config    Object
	Resources k8s.Resources
}

// CoreDNS configures the cluster's DNS.
type CoreDNS struct {
	Disabled bool
	Image    string
}

// Manifest is Kubernetes YAML, given inline or by URL.
type Manifest struct {
	k8s.ExtraManifest
	// Field is where the config gives it, and HeadersField its headers.
	Field, HeadersField string
}

// HostChanges are what the config asks of the host itself.
type HostChanges struct {
	Sysctls, Sysfs map[string]string
	Modules        []Module
	Files          []File
}

// Module is a kernel module to load.
type Module struct {
	Name       string
	Parameters []string
}

// File is a file to write, or to add to.
type File struct {
	// Field is where the config gives it.
	Field         string
	Path, Content string
	Mode          fs.FileMode
	Append        bool
}

// Resolver replaces the host's DNS settings, for pods.
type Resolver struct {
	Nameservers   []netip.Addr
	SearchDomains []string
	// NoHostSearch drops the host's search domains.
	NoHostSearch bool
}

// Runtime configures containerd.
type Runtime struct {
	// DropIns are TOML files that are merged into containerd's config.
	DropIns []File
	// BaseSpec is merged into the OCI spec that every container starts from.
	BaseSpec Object
}

// Registries says how images are pulled. Each map is by registry host.
type Registries struct {
	Mirrors map[string]Mirror
	Auth    map[string]RegistryAuth
	TLS     map[string]RegistryTLS
}

// Mirror lists the servers to ask instead of a registry.
type Mirror struct {
	Endpoints    []MirrorEndpoint
	SkipFallback bool
}

// MirrorEndpoint is one server of a Mirror.
type MirrorEndpoint struct {
	URL, Host    string
	OverridePath bool
}

// RegistryAuth is the login for a registry.
type RegistryAuth struct{ Username, Password, Auth, IdentityToken string }

// RegistryTLS is a registry's CA, and the client certificate to present to it.
type RegistryTLS struct {
	CA                 string
	Client             *x509.PEMEncodedCertificateAndKey
	InsecureSkipVerify bool
}

// LogSink takes the services' logs as JSON lines.
type LogSink struct {
	// Network is "tcp" or "udp".
	Network, Address string
	Tags             map[string]string
}
