package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/release"
)

// KubernetesVersion returns the version in an image's tag. For a tag that is no version it assumes
// one that does not change with Thole's default, so that a running program keeps its flags.
func KubernetesVersion(image string) *version.Version {
	return cmp.Or(config.ImageVersion(image), version.MustParseGeneric(release.FirstDefaults.Kubernetes))
}

// EtcdVersion is KubernetesVersion for an image of etcd.
func EtcdVersion(image string) *version.Version {
	return cmp.Or(config.ImageVersion(image), config.ImageVersion(release.FirstDefaults.EtcdImage))
}

// profile returns what depends on the version of an image of Kubernetes.
func profile(image string) release.KubernetesProfile {
	return release.KubernetesProfileOf(KubernetesVersion(image))
}

// checkVersions checks the config's images against Kubernetes's version skew policy.
func (n Node) checkVersions(findings *config.Findings) {
	// minorOf returns false for an image whose tag is not a version.
	minorOf := func(field, image string) (int, bool) {
		tagged := config.ImageVersion(image)
		switch {
		case tagged == nil:
			findings.Warn(field, "its tag is not a version, so Kubernetes %s is assumed, and 'talosctl upgrade-k8s' cannot upgrade it", KubernetesVersion(image))
			return 0, false
		case tagged.Major() != 1 || tagged.Minor() < release.OldestKubernetes:
			findings.Refuse(field, "Kubernetes %s is not supported; the oldest is 1.%d", tagged, release.OldestKubernetes)
		}
		return int(tagged.Minor()), true
	}

	if n.ControlPlane == nil {
		minorOf("machine.kubelet.image", n.Kubelet.Image)
		return
	}
	server, known := minorOf("cluster.apiServer.image", n.ControlPlane.APIServer.Image)
	for _, other := range []struct {
		field, image string
		disabled     bool
		behind       int
	}{
		{"cluster.controllerManager.image", n.ControlPlane.ControllerManager.Image, n.ControlPlane.ControllerManager.Disabled, 1},
		{"cluster.scheduler.image", n.ControlPlane.Scheduler.Image, n.ControlPlane.Scheduler.Disabled, 1},
		{"cluster.proxy.image", n.ControlPlane.Proxy.Image, n.ControlPlane.Proxy.Disabled, 3},
		{"machine.kubelet.image", n.Kubelet.Image, false, 3},
	} {
		if other.disabled {
			continue
		}
		if minor, tagged := minorOf(other.field, other.image); known && tagged && (minor > server || minor < server-other.behind) {
			findings.Refuse(other.field, "1.%d cannot run with an API server of 1.%d, which takes 1.%d to 1.%[2]d; 'talosctl upgrade-k8s' changes versions in a safe order",
				minor, server, server-other.behind)
		}
	}
	if etcd := EtcdVersion(n.ControlPlane.Etcd.Image); etcd.LessThan(version.MajorMinor(3, release.OldestEtcd)) {
		findings.Refuse("cluster.etcd.image", "etcd %s is not supported; the oldest is 3.%d", etcd, release.OldestEtcd)
	}
}

// checkTested warns once of each version that Thole has not been run with.
func checkTested(cfg *config.Config, findings *config.Findings) {
	var warned []string
	for _, image := range cfg.Images() {
		var tested []string
		for _, k := range release.TestedKubernetes() {
			tested = append(tested, config.ImageVersion(release.Defaults{Kubernetes: k.Version}.Complete().Image(image.Program)).String())
		}
		tagged, name := config.ImageVersion(image.Image), image.Program
		if tagged == nil || slices.Contains(tested, tagged.String()) {
			continue
		}
		if image.IsKubernetes() {
			name = "Kubernetes"
		}
		if subject := fmt.Sprint(name, " ", tagged); !slices.Contains(warned, subject) {
			warned = append(warned, subject)
			findings.Warn(image.Field, "Thole has not been run with %s, only with %s", subject, strings.Join(slices.Compact(tested), ", "))
		}
	}
}

// Talos returns the version that a node reports unless a setting pins it. It is the oldest that reads
// the config and lets "talosctl upgrade-k8s" both finish an upgrade and start the next, because
// only clients of that version or a later one will upgrade the node.
func Talos(cfg *config.Config) release.Talos {
	oldest, newest := kubernetesMinors(cfg)
	return release.OldestTalos(cfg.OldestTalos(), max(oldest+1, newest))
}

// CheckPinnedTalos warns if the version that a setting makes the node report does not fit its config.
func CheckPinnedTalos(cfg *config.Config, pinned release.Talos, findings *config.Findings) {
	const setting, remedy = "the agent's setting talos-version is 1.%d, ", "; remove the setting, and the node reports a version that fits its config"
	oldest, newest := kubernetesMinors(cfg)
	if needed := cfg.OldestTalos(); needed > pinned.Minor {
		findings.Warn("", setting+"but only talosctl 1.%d or later can read this config"+remedy, pinned.Minor, needed)
	}
	if oldest < pinned.OldestKubernetes || newest > pinned.NewestKubernetes {
		findings.Warn("", setting+"for which 'talosctl upgrade-k8s' takes only Kubernetes 1.%d to 1.%d"+remedy, pinned.Minor, pinned.OldestKubernetes, pinned.NewestKubernetes)
	}
}

// kubernetesMinors returns the lowest and the highest minor version of Kubernetes in a config.
func kubernetesMinors(cfg *config.Config) (oldest, newest uint) {
	var minors []uint
	for _, image := range cfg.Images() {
		if image.IsKubernetes() {
			minors = append(minors, KubernetesVersion(image.Image).Minor())
		}
	}
	return slices.Min(minors), slices.Max(minors)
}
