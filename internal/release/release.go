// Package release names this build of Thole, and the component versions it is
// tested with.
//
// It is the one place where a default image is spelled out: configs that name
// no image, bundles and local clusters all agree because they read it.
package release

import "runtime/debug"

// TalosTag is the Talos version that the API reports. Clients decide what a node can
// do from it, and abort on a minor version that they do not know.
const TalosTag = "v1.12.6+thole"

// The versions that run where a machine config names none.
const (
	KubernetesVersion = "1.34.3"
	EtcdVersion       = "3.6.17"
	CoreDNSVersion    = "1.14.7"
)

// Images that do not follow the Kubernetes version.
const (
	EtcdImage    = "registry.k8s.io/etcd:v" + EtcdVersion
	CoreDNSImage = "registry.k8s.io/coredns/coredns:v" + CoreDNSVersion
	PauseImage   = "registry.k8s.io/pause:3.10.1"
	ToolboxImage = "thole.dev/toolbox:1"
)

// KubernetesImage returns the usual image of a component such as "kubelet" or
// "kube-proxy", for a version without its leading "v".
func KubernetesImage(component, version string) string {
	if component == "kubelet" {
		return "ghcr.io/siderolabs/kubelet:v" + version
	}
	return "registry.k8s.io/" + component + ":v" + version
}

// version is set by the linker.
var version string

// Version returns Thole's own version.
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
