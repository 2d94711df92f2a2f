package render

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/tholepin/thole/internal/config"
)

// The ports that the components listen on unless the config moves them.
const (
	kubeletHealthPort     = 10248
	controllerManagerPort = 10257
	schedulerPort         = 10259
)

// podIP is a variable that the kubelet expands. In a host-network pod it is the node's first address.
const podIP = "$(POD_IP)"

var loopback = netip.MustParseAddr("127.0.0.1")

// LocalAPIServerAddress returns where a client on a control plane reaches its own API server.
func (n Node) LocalAPIServerAddress() netip.AddrPort {
	var bound string
	if n.ControlPlane != nil {
		bound = lastArg(n.ControlPlane.APIServer.ExtraArgs, "bind-address")
	}
	if own := n.NodeIPs(); bound == podIP && len(own) > 0 {
		bound = own[0].String()
	}
	return netip.AddrPortFrom(dialAddress(bound), n.Cluster.LocalAPIServerPort)
}

// LocalAPIServer returns the URL of a control plane's own API server.
func (n Node) LocalAPIServer() string { return "https://" + n.LocalAPIServerAddress().String() }

// checkAPIServerAddress refuses a bind address with which the API server would not listen
// on the cluster's endpoint.
func (n Node) checkAPIServerAddress(findings *config.Findings) {
	bound, single := singleAddress(lastArg(n.ControlPlane.APIServer.ExtraArgs, "bind-address"))
	endpoint, err := netip.ParseAddr(n.Cluster.Endpoint.Host)
	if !single || bound.IsLoopback() || err != nil || endpoint == bound || n.Cluster.Endpoint.Port != n.Cluster.LocalAPIServerPort {
		return
	}
	// An address that this host lacks is not refused: the config may be previewed for another host.
	own := n.Addresses()
	if slices.Contains(n.VIPs(), endpoint) || slices.Contains(own, endpoint) && slices.Contains(own, bound) {
		findings.Refuse(apiServerFlags.field+".bind-address",
			"the API server would listen only on %s, and its clients dial this node at %s; remove the flag, or change cluster.controlPlane.endpoint", bound, endpoint)
	}
}

// KubeletAPI returns where a client on the node reaches the kubelet's API.
func (n Node) KubeletAPI() netip.AddrPort {
	return netip.AddrPortFrom(dialAddress(n.kubeletSetting("address", "address")), portOr(n.kubeletSetting("port", "port"), constants.KubeletPort))
}

// KubeletHealth returns where a client on the node reaches the kubelet's health check.
func (n Node) KubeletHealth() netip.AddrPort {
	return netip.AddrPortFrom(dialAddress(n.kubeletSetting("healthz-bind-address", "healthzBindAddress")),
		portOr(n.kubeletSetting("healthz-port", "healthzPort"), kubeletHealthPort))
}

// ControllerManagerPort returns the port of the controller manager, or 0 if it serves none.
func (n Node) ControllerManagerPort() uint16 {
	if n.ControlPlane == nil {
		return controllerManagerPort
	}
	return portOr(lastArg(n.ControlPlane.ControllerManager.ExtraArgs, "secure-port"), controllerManagerPort)
}

// SchedulerPort returns the port of the scheduler, or 0 if it serves none.
func (n Node) SchedulerPort() uint16 {
	if n.ControlPlane == nil {
		return schedulerPort
	}
	return portOr(lastArg(n.ControlPlane.Scheduler.ExtraArgs, "secure-port"), schedulerPort)
}

// kubeletSetting returns the text of a setting that the config gives as a flag or in the
// kubelet's file, or "". The kubelet prefers the flag.
func (n Node) kubeletSetting(flag, key string) string {
	var inFile string
	if value := n.Kubelet.ExtraConfig[key]; value != nil {
		inFile = strings.TrimSpace(string(toYAML(value)))
		if text, ok := value.(string); ok {
			inFile = text
		}
	}
	return cmp.Or(lastArg(n.Kubelet.ExtraArgs, flag), inFile)
}

// dialAddress returns the address at which the host reaches a server with this bind address.
func dialAddress(bound string) netip.Addr {
	if addr, ok := singleAddress(bound); ok {
		return addr
	}
	return loopback
}

// singleAddress reports whether a bind address is one address, and not all of the host's.
func singleAddress(bound string) (netip.Addr, bool) {
	addr, err := netip.ParseAddr(strings.TrimSpace(bound))
	return addr.Unmap(), err == nil && !addr.Unmap().IsUnspecified()
}

// portOr reads a port as Kubernetes's flags do.
func portOr(text string, fallback uint16) uint16 {
	if port, err := strconv.ParseUint(text, 0, 16); err == nil {
		return uint16(port)
	}
	return fallback
}

// argValues returns the values of an extra flag, whether its name has dashes or underscores.
func argValues(extra config.Args, name string) []string {
	var values []string
	for _, given := range slices.Sorted(maps.Keys(extra)) {
		if strings.ReplaceAll(given, "_", "-") == name {
			values = extra[given]
		}
	}
	return values
}

// lastArg returns the last value of an extra flag, which is the one in effect, or "".
func lastArg(extra config.Args, name string) string {
	values := argValues(extra, name)
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}
