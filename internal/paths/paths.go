// Package paths says where a node keeps things.
//
// Thole's own files are under Data, Run and Logs. The other paths are the ones
// that CSI drivers, CNI plugins and Cluster API expect, and cannot move.
package paths

import (
	"crypto/sha256"
	"fmt"
)

// Thole's own folders.
const (
	// Data has all of Thole's persistent files. etcd's user can traverse it, but not list it.
	Data = "/var/lib/thole"
	// Run has the files that last only until the host reboots.
	Run = "/run/thole"
	// Logs has one file for each service.
	Logs = "/var/log/thole"

	// Boot has the state that lasts until the node, or its host, reboots.
	Boot = Run + "/boot"

	State     = Data + "/state"
	Snapshots = Data + "/snapshots"
	Programs  = Data + "/programs"
	// Releases has the releases of Thole that came through the API.
	Releases       = Data + "/releases"
	ControlPlane   = Data + "/controlplane"
	EtcdSecrets    = Data + "/etcd"
	KubeletConfig  = Data + "/kubelet"
	ContainerdRoot = Data + "/containerd"
	// KeptConfig is the path of a control plane's config after an uninstall. The name has
	// a hash of the content, as a host may have been in several clusters.
	KeptConfig = Data + "/machine-config-%s.yaml"
	// RuntimeConfig has containerd's configuration.
	RuntimeConfig = Data + "/runtime"

	ContainerdState  = Run + "/containerd"
	ContainerdSocket = Run + "/containerd.sock"
	NRISocket        = Run + "/nri.sock"
	// KubePrism has the program and control socket of KubePrism, the node's local load
	// balancer for the API servers.
	KubePrism = Run + "/kubeprism"
	// TestPodLogs has the log of the pod with which the agent tests the container runtime.
	TestPodLogs = Run + "/test-pod"
)

// Files that more than one part of the node uses.
const (
	KubeletCA         = KubeletConfig + "/ca.crt"
	KubeletPKI        = KubeletData + "/pki"
	KubeletClientCert = KubeletPKI + "/kubelet-client-current.pem"
	// ImportedBundle records which image bundle was imported. It is in containerd's
	// folder, so that it is deleted with the images.
	ImportedBundle = ContainerdRoot + "/thole-bundle"
	EtcdCA         = EtcdSecrets + "/ca.crt"
	EtcdClientCert = EtcdSecrets + "/agent.pem"
)

// Folders that other software looks for.
const (
	EtcdData            = "/var/lib/etcd"
	KubeletData         = "/var/lib/kubelet"
	KubeletManifests    = "/etc/kubernetes/manifests"
	CNIConfig           = "/etc/cni/net.d"
	CNIPlugins          = "/opt/cni/bin"
	SeccompProfiles     = KubeletData + "/seccomp/profiles"
	CredentialProviders = "/usr/local/lib/kubelet/credentialproviders"
	// RuntimeDropIns matches the files that Talos merges into containerd's config.
	RuntimeDropIns = "/etc/cri/conf.d/*.part"
	AuditLogs      = "/var/log/audit/kube"
	PodLogs        = "/var/log/pods"
	ContainerLogs  = "/var/log/containers"
	// Volumes has those of the add-on "storage".
	Volumes = "/var/lib/local-path-provisioner"
)

// Where add-ons look for containerd. The node uses these only on a host that has no other.
const (
	UsualContainerdSocket = "/run/containerd/containerd.sock"
	UsualNRISocket        = "/run/nri/nri.sock"
	UsualDropIns          = "/etc/containerd/conf.d/*.toml"
	UsualRegistryHosts    = "/etc/containerd/certs.d"
)

// ServiceLog returns the log file of a service. The agent's own service is "machined",
// as in Talos.
func ServiceLog(service string) string { return Logs + "/" + service + ".log" }

// Program returns where a service's binary is kept once it has been taken out of an image.
func Program(service, image string) string {
	return fmt.Sprintf("%s/%s/%.8x/%[2]s", Programs, service, sha256.Sum256([]byte(image)))
}
