package render

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/release"
)

// The minor versions of Kubernetes that rendering knows the flags of.
const oldestKubernetes, newestKubernetes = 30, 35

// KubernetesVersion returns the version in an image's tag, or else the default version.
func KubernetesVersion(image string) *version.Version {
	return imageVersion(image, release.KubernetesVersion)
}

// checkVersions checks the config's images against Kubernetes's version skew policy.
func (n Node) checkVersions(findings *config.Findings) {
	// minorOf returns false for an image whose tag is not a version.
	minorOf := func(field, image string) (int, bool) {
		tagged, err := version.ParseGeneric(ImageTag(image))
		switch {
		case err != nil:
			findings.Warn(field, "its tag is not a version, so Kubernetes %s is assumed, and 'talosctl upgrade-k8s' cannot upgrade it", release.KubernetesVersion)
			return 0, false
		case tagged.Major() != 1 || tagged.Minor() < oldestKubernetes:
			findings.Refuse(field, "Kubernetes %s is not supported; the oldest is 1.%d", tagged, oldestKubernetes)
		case tagged.Minor() > newestKubernetes:
			findings.Warn(field, "Kubernetes %s is newer than 1.%d, which is as far as talosctl 1.12 can upgrade; talosctl 1.13 needs the agent's setting talos-version: 1.13", tagged, newestKubernetes)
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
	if etcd := EtcdVersion(n.ControlPlane.Etcd.Image); etcd.LessThan(version.MajorMinor(3, 5)) {
		findings.Refuse("cluster.etcd.image", "etcd %s is not supported; the oldest is 3.5", etcd)
	}
}

func (n Node) checkPorts(findings *config.Findings) {
	taken := []uint16{constants.ApidPort, constants.TrustdPort, constants.EtcdClientPort, constants.EtcdPeerPort, constants.KubeletPort, 10248, 10249, 10256, 10257, 10259}
	if n.ControlPlane != nil {
		if slices.Contains(taken, n.Cluster.LocalAPIServerPort) {
			findings.Refuse("cluster.controlPlane.localAPIServerPort", "another part of the node listens on port %d", n.Cluster.LocalAPIServerPort)
		}
		if n.Cluster.LocalAPIServerPort < 1024 {
			findings.Warn("cluster.controlPlane.localAPIServerPort", "the API server does not run as root, and needs the right to bind a port below 1024 in its image")
		}
		taken = append(taken, n.Cluster.LocalAPIServerPort)
		n.checkNodePorts(taken, findings)
	}
	if slices.Contains(taken, n.KubePrismPort) {
		findings.Refuse("machine.features.kubePrism.port", "another part of the node listens on port %d", n.KubePrismPort)
	}
}

// checkNodePorts warns of a NodePort range that includes the node's own ports. It does not
// refuse it, as no port is taken until a Service is given one.
func (n Node) checkNodePorts(own []uint16, findings *config.Findings) {
	const flag = "service-node-port-range"
	ports, err := utilnet.ParsePortRange(lastArg(n.ControlPlane.APIServer.ExtraArgs, flag))
	if err != nil {
		return
	}
	if covered := slices.DeleteFunc(slices.Clone(own), func(port uint16) bool { return !ports.Contains(int(port)) }); len(covered) > 0 {
		findings.Warn("cluster.apiServer.extraArgs."+flag, "holds the nodes' own ports %v, and a Service that is given one cuts that port off on every node; choose a range without them", covered)
	}
}

// checkPodSubnets finds subnets that the controller manager cannot divide among
// the nodes. The controller manager would exit on them.
func (n Node) checkPodSubnets(findings *config.Findings) {
	manager := n.ControlPlane.ControllerManager
	last := func(flag string) string {
		values := append([]string{""}, manager.ExtraArgs[flag]...)
		return values[len(values)-1]
	}
	if manager.Disabled || last("allocate-node-cidrs") == "false" || last("cluster-cidr") != "" ||
		slices.ContainsFunc(splitList(manager.ExtraArgs["controllers"]...), func(item string) bool { return item == "-node-ipam-controller" || item == "-nodeipam" }) {
		return
	}
	for _, subnet := range n.Network.PodSubnets {
		flag, fallback := "node-cidr-mask-size-ipv6", "64"
		if subnet.Addr().Is4() {
			flag, fallback = "node-cidr-mask-size-ipv4", "24"
		}
		if size, err := strconv.Atoi(cmp.Or(last(flag), last("node-cidr-mask-size"), fallback)); err == nil && (size < subnet.Bits() || subnet.Addr().Is6() && size-subnet.Bits() > 16) {
			findings.Refuse("cluster.network.podSubnets", "%s cannot be divided into a /%d for each node; change it, or %s in cluster.controllerManager.extraArgs", subnet, size, flag)
		}
	}
}
