package resources

import (
	"time"

	"github.com/cosi-project/runtime/pkg/resource/meta"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/render"
)

// Model is what the node runs: the active config, less the changes that are pending or
// were rejected. It and HostFacts are in place before any controller starts. A missing
// Model therefore means that the node has no config, and never "not yet".
var (
	Model     = own[config.Model]("Models", meta.Sensitive).ID("active")
	HostFacts = own[render.Host]("HostFacts", meta.NonSensitive, [2]string{"Hostname", "hostname"}, [2]string{"Addresses", "addresses"}).ID("local")
)

// Node returns the Model together with the host's facts, or nil if there is no config.
func Node(r Reader) *render.Node {
	model := Model.Get(r)
	if model == nil {
		return nil
	}
	return new(NodeOf(r, model))
}

// NodeOf is Node for any Model. It fills in the CNI that a worker has learned from its cluster.
func NodeOf(r Reader, model *config.Model) render.Node {
	if learned := ClusterCNI.Get(r); learned != nil && model.Network.CNI == config.ClusterCNI {
		model = new(*model)
		model.Network.CNI = learned.Name
	}
	return render.Node{Model: model, Host: *HostFacts.Get(r)}
}

// ClusterCNI exists once a worker whose config names no CNI has learned that of its cluster.
var ClusterCNI = own[CNI]("ClusterCNIs", meta.NonSensitive, [2]string{"Name", "name"}).ID("cluster")

// CNI is the CNI of a cluster: "flannel", which means the built-in pod network, "custom" or "none".
type CNI struct {
	Name string `yaml:"name"`
}

// ControlPlane is Node, but nil on a worker too.
func ControlPlane(r Reader) *render.Node {
	if node := Node(r); node != nil && node.ControlPlane != nil {
		return node
	}
	return nil
}

// NodeAnd returns the inputs that a controller needs to call Node, followed by more.
func NodeAnd(more ...Ref) []Ref { return append([]Ref{Model, HostFacts, ClusterCNI}, more...) }

var milestones = own[Milestone]("Milestones", meta.NonSensitive, [2]string{"Note", "note"})

// Milestone exists once a step that others wait for has been taken.
type Milestone struct {
	Note string `yaml:"note,omitempty"`
}

// The milestones of a node.
var (
	HostPrepared       = milestones.ID("host-prepared")
	MachinePodsWritten = milestones.ID("machine-pods-written")
	// FirewallTried exists once the agent has opened the firewall, has failed to, or was
	// not asked to.
	FirewallTried = milestones.ID("firewall-tried")
	// ConfigInTryMode exists while the Model has, or may get, manifests from a config that
	// was applied in try mode.
	ConfigInTryMode = milestones.ID("config-on-trial")
	// BundleTried exists once the image bundle's import has been attempted, even if it
	// failed, as images can still be pulled.
	BundleTried = milestones.ID("bundle-tried")
)

// PodDecided exists once a component's StaticPod, or its absence, is final.
func PodDecided(component string) Single[Milestone] { return milestones.ID(component + "-decided") }

// Moments are the node's timeline: the steps that it has completed since the agent
// started, in order.
var Moments = own[Moment]("Moments", meta.NonSensitive, [2]string{"Time", "time"}, [2]string{"Step", "step"})

// Moment is when a step was first seen done.
type Moment struct {
	Time time.Time `yaml:"time"`
	Step string    `yaml:"step"`
}

// Programs are the binaries that were taken out of images, by service.
var Programs = own[Program]("Programs", meta.NonSensitive, [2]string{"Image", "image"})

// Program is a binary and the image that it came from.
type Program struct {
	Image string `yaml:"image"`
	Path  string `yaml:"path"`
}

// APIServerStatus exists on a control plane.
var APIServerStatus = own[APIServerHealth]("APIServerStatuses", meta.NonSensitive, [2]string{"Ready", "ready"}).ID("local")

// APIServerHealth is the state of the node's own API server.
type APIServerHealth struct {
	Ready bool `yaml:"ready"`
	// Answers is true if the server responds at all, even to say that it is not ready.
	Answers bool `yaml:"answers,omitempty"`
	// Starting is true while it runs for the first time in this boot, and is not ready yet.
	Starting bool `yaml:"starting,omitempty"`
	// Since is when it last became ready.
	Since time.Time `yaml:"since,omitempty"`
	// HasServed is true if it has been ready since the host booted.
	HasServed bool `yaml:"hasServed"`
}

// AwaitsAPIServer reports whether this is a control plane whose own API server has yet
// to come up. Until then, a call that fails is expected.
func AwaitsAPIServer(r Reader) bool {
	server := APIServerStatus.Get(r)
	return ControlPlane(r) != nil && (server == nil || !server.HasServed)
}

// KubeAccess is how the agent reaches Kubernetes: as an administrator on a
// control plane, and as the kubelet on a worker.
var KubeAccess = own[Access]("KubernetesCredentials", meta.Sensitive).ID("agent")

// Access is a server, and credentials for it in PEM.
type Access struct {
	Server string `yaml:"server"`
	CAs    string `yaml:"cas"`
	// Certificate is followed by its key.
	Certificate string `yaml:"certificate"`
}

// ServiceSpecs are the desired state of each service. A service with no spec is left
// as it is, because after a restart of the agent its spec may not have been written
// yet.
var ServiceSpecs = own[ServiceSpec]("ServiceSpecs", meta.Sensitive, [2]string{"Want", "want"})

// ServiceSpec describes a service: a process that the agent runs on the host.
type ServiceSpec struct {
	Want    Want     `yaml:"want"`
	Program string   `yaml:"program,omitempty"`
	Args    []string `yaml:"args,omitempty"`
	Env     []string `yaml:"env,omitempty"`
	User    int      `yaml:"user,omitempty"`
	Image   string   `yaml:"image,omitempty"`
	// Files, by path, are written just before the program starts.
	Files map[string]string `yaml:"files,omitempty"`
	// SecretsHash restarts the service when a key or CA that it has read changes.
	SecretsHash string `yaml:"secretsHash,omitempty"`
	// Identity is the identity that the service runs under, such as the kubelet's node
	// name. A stored spec of another Identity cannot be used in place of this one.
	// The tags are those of the first release, whose stored specs are still read.
	Identity string `json:"Lineage" yaml:"lineage,omitempty"`
}

// Want is whether a service is to run.
type Want string

// The values of Want. An Absent service is stopped and not listed.
const (
	Run     Want = "run"
	Stopped Want = "stopped"
	Absent  Want = "absent"
)

// ServiceStatuses are what "talosctl services" shows.
var ServiceStatuses = own[ServiceStatus]("ServiceStatuses", meta.NonSensitive, [2]string{"State", "state"}, [2]string{"Healthy", "healthy"})

// ServiceStatus is a service's state and recent history.
type ServiceStatus struct {
	State ServiceState `yaml:"state"`
	// Healthy is nil until a running service has been probed.
	Healthy       *bool          `yaml:"healthy,omitempty"`
	HealthMessage string         `yaml:"healthMessage,omitempty"`
	HealthChanged time.Time      `yaml:"healthChanged,omitempty"`
	Events        []ServiceEvent `yaml:"events"`
	// Programs has the binary that runs.
	Programs []string `yaml:"programs,omitempty"`
	// Started is when this agent last started the program, and LogStart the size of its log then.
	Started  time.Time `yaml:"started,omitempty"`
	LogStart int64     `yaml:"logStart,omitempty"`
	// Crash is set while the program keeps exiting without being asked to.
	Crash *ServiceCrash `yaml:"crash,omitempty"`
}

// ServiceCrash is the last in a series of unexpected exits.
type ServiceCrash struct {
	Started time.Time `yaml:"started"`
	Cause   string    `yaml:"cause"`
}

// ServiceEvent is a change in a service.
type ServiceEvent struct {
	Time    time.Time    `yaml:"time"`
	State   ServiceState `yaml:"state"`
	Message string       `yaml:"message"`
}

// ServiceState is one of Talos's names for the states of a service.
type ServiceState string

// The states in use.
const (
	Preparing ServiceState = "Preparing"
	Running   ServiceState = "Running"
	Waiting   ServiceState = "Waiting"
	Stopping  ServiceState = "Stopping"
	Finished  ServiceState = "Finished"
)

// Boot is the node's current boot. "talosctl reboot" starts a new one without
// rebooting the host.
var Boot = own[BootID]("Boots", meta.NonSensitive, [2]string{"Boot ID", "id"}).ID("current")

// BootID is a UUID.
type BootID struct {
	ID string `yaml:"id"`
}
