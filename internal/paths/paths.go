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
	// Data can be crossed, but not listed, by the user that etcd runs as.
	Data = "/var/lib/thole"
	// Run is empty after a boot.
	Run = "/run/thole"
	// Logs has one file for each service.
	Logs = "/var/log/thole"

	// Boot holds what is true until the node, or its host, reboots.
	Boot = Run + "/boot"

	State          = Data + "/state"
	Snapshots      = Data + "/snapshots"
	Programs       = Data + "/programs"
	ControlPlane   = Data + "/controlplane"
	EtcdSecrets    = Data + "/etcd"
	KubeletConfig  = Data + "/kubelet"
	ContainerdRoot = Data + "/containerd"
	// RuntimeConfig has containerd's configuration.
	RuntimeConfig = Data + "/runtime"

	ContainerdState  = Run + "/containerd"
	ContainerdSocket = Run + "/containerd.sock"
	// KubePrism has KubePrism's program and its control socket.
	KubePrism = Run + "/kubeprism"
)

// Files that more than one part of the node uses.
const (
	KubeletCA         = KubeletConfig + "/ca.crt"
	KubeletPKI        = KubeletData + "/pki"
	KubeletClientCert = KubeletPKI + "/kubelet-client-current.pem"
	// ImportedBundle lives with containerd's data, so that the two go together.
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
)

// ServiceLog returns the log file of a service. The agent's own is "machined".
func ServiceLog(service string) string { return Logs + "/" + service + ".log" }

// Program returns where a service's binary is kept once it has been taken out of an image.
func Program(service, image string) string {
	return fmt.Sprintf("%s/%s/%.8x/%[2]s", Programs, service, sha256.Sum256([]byte(image)))
}
