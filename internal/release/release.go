// Package release names this build of Thole, and has all that depends on the version of
// Talos, Kubernetes or etcd.
//
// It is the one place where a default image is spelled out: configs that name
// no image, bundles and local clusters all agree because they read it.
package release

import (
	"runtime/debug"
	"strings"
)

// TalosTag is the oldest Talos version that the API reports, and so the one that every client knows.
const TalosTag = "v1.12.6+thole"

// The versions in bin/bundle.tar, which "make up" and most tests run because its Kubernetes
// comes prebuilt. For the versions that a node runs by default, see Defaults.
const (
	KubernetesVersion = "1.34.3"
	EtcdVersion       = "3.6.17"
	CoreDNSVersion    = "1.14.7"
)

// The other images in bin/bundle.tar. Every node uses the same PauseImage, because it is a setting
// of containerd, which would otherwise restart when Kubernetes is upgraded.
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

// ImagePrefix is where the image of a release of Thole has the folders bin and libexec.
const ImagePrefix = "/usr/local"

// Image returns the image of a release of Thole. A tag cannot have a plus sign.
func Image(version string) string {
	return "ghcr.io/tholepin/thole:" + strings.ReplaceAll(strings.TrimPrefix(version, "v"), "+", "_")
}

// Same reports whether two versions of Thole are the same, with or without a leading "v".
func Same(a, b string) bool { return Image(a) == Image(b) }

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
