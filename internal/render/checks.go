package render

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/release"
)

func (n Node) checkPorts(findings *config.Findings) {
	taken := []uint16{constants.ApidPort, constants.TrustdPort, constants.EtcdClientPort, constants.EtcdPeerPort, constants.KubeletPort, 10248, 10249, 10256, 10257, 10259}
	if n.ControlPlane != nil {
		if release.EtcdProfileOf(EtcdVersion(n.ControlPlane.Etcd.Image)).HTTPPort {
			taken = append(taken, release.EtcdHTTPPort)
		}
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
