//go:build linux

package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/render"
)

const agentName = "thole"

type socket struct {
	protocol string
	number   uint16
}

// A port is one that a part of the node listens on.
type port struct {
	socket
	nodePart
	purpose string
	// listenerName is the name of the node's process that listens on it, truncated to 15
	// characters as the kernel does.
	listenerName string
	// field is the config field that changes the port, if there is one.
	field string
}

// ports lists every port that a node may listen on. KubePrism is the node's local load
// balancer for the API servers, trustd signs the workers' Talos API certificates, and
// KubeSpan is the WireGuard mesh between nodes.
func (s Subject) ports() []port {
	node := render.Node{Model: s.Model}
	if s.Model == nil {
		node.Model = &config.Model{KubePrismPort: constants.DefaultKubePrismPort}
		node.Cluster.LocalAPIServerPort = constants.DefaultControlPlanePort
	}
	kubePrism := nodePart{"KubePrism", func(m *config.Model) bool { return m.KubePrismPort != 0 }}
	// A worker's config does not say whether the cluster runs kube-proxy.
	kubeProxy := nodePart{"kube-proxy", func(m *config.Model) bool { return m.ControlPlane != nil && !m.ControlPlane.Proxy.Disabled }}
	tcp := func(number uint16) socket { return socket{"tcp", number} }

	return []port{
		{tcp(constants.ApidPort), anyNode, "the Talos API", agentName, ""},
		{tcp(node.KubeletAPI().Port()), anyNode, "the kubelet", "kubelet", ""},
		{tcp(node.KubeletHealth().Port()), anyNode, "the kubelet's health check", "kubelet", ""},
		{tcp(node.KubePrismPort), kubePrism, "KubePrism", render.KubePrismService, "machine.features.kubePrism.port"},
		{tcp(10249), kubeProxy, "kube-proxy's metrics", "kube-proxy", ""},
		{tcp(10256), kubeProxy, "kube-proxy's health check", "kube-proxy", ""},
		{tcp(constants.TrustdPort), controlPlane, "a control plane's trustd", agentName, ""},
		{tcp(node.Cluster.LocalAPIServerPort), controlPlane, "a control plane's API server", "kube-apiserver", "cluster.controlPlane.localAPIServerPort"},
		{tcp(constants.EtcdClientPort), controlPlane, "a control plane's etcd", "etcd", ""},
		{tcp(constants.EtcdPeerPort), controlPlane, "a control plane's etcd", "etcd", ""},
		{tcp(node.ControllerManagerPort()), controlPlane, "a control plane's controller manager", "kube-controller", ""},
		{tcp(node.SchedulerPort()), controlPlane, "a control plane's scheduler", "kube-scheduler", ""},
		{socket{"udp", render.PodTunnelPort}, podNetwork, podNetwork.name, agentName, ""},
		{socket{"udp", constants.KubeSpanDefaultPort}, kubeSpan, kubeSpan.name, agentName, ""},
	}
}

// A listener is an open socket and its process. The process is zero if the socket is
// the kernel's, or another user's and the caller is not root.
type listener struct {
	socket
	process
}

// findListeners returns what listens on the ports. It reads /proc instead of binding
// them, which could take a port from a service that is just starting.
func findListeners(ports []port) ([]listener, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	tcp, err1 := proc.NetTCP()   //nolint:staticcheck // Netlink needs a module that a host may lack.
	tcp6, err2 := proc.NetTCP6() //nolint:staticcheck // Likewise.
	udp, err3 := proc.NetUDP()
	udp6, err4 := proc.NetUDP6()
	// A host without IPv6 has no tables for it.
	err = errors.Join(slices.DeleteFunc([]error{err1, err2, err3, err4}, func(err error) bool { return errors.Is(err, fs.ErrNotExist) })...)

	var found []listener
	byFile := map[string]int{}
	add := func(protocol string, state uint64, table procfs.NetIPSocket) {
		for _, line := range table {
			bound := socket{protocol, uint16(line.LocalPort)}
			if line.St == state && slices.ContainsFunc(ports, func(p port) bool { return p.socket == bound }) {
				byFile[fmt.Sprintf("socket:[%d]", line.Inode)] = len(found)
				found = append(found, listener{socket: bound})
			}
		}
	}
	add("tcp", unix.BPF_TCP_LISTEN, procfs.NetIPSocket(slices.Concat(tcp, tcp6)))
	add("udp", unix.BPF_TCP_CLOSE, procfs.NetIPSocket(slices.Concat(udp, udp6)))
	if len(found) == 0 {
		return nil, err
	}

	// Errors are ignored: a process can exit while it is being read.
	all, _ := proc.AllProcs()
	for _, candidate := range all {
		open, _ := candidate.FileDescriptorTargets()
		for _, file := range open {
			if i, listens := byFile[file]; listens {
				found[i].process = process{candidate.PID, processName(candidate)}
			}
		}
	}
	return found, err
}

// processName returns a process's name, or agentName for an agent whose binary has
// another file name.
func processName(p procfs.Proc) string {
	name, _ := p.Comm()
	if args, _ := p.CmdLine(); len(args) > 1 && args[1] == "agent" && (p.PID == os.Getpid() || strings.HasPrefix(name, agentName)) {
		return agentName
	}
	return name
}

func (s Subject) checkPorts(host facts) Findings {
	var found Findings
	for _, p := range s.ports() {
		severity, needed := s.severityFor(p.nodePart)
		i := slices.IndexFunc(host.listeners, func(l listener) bool { return l.socket == p.socket && !host.ownsListener(p, l) })
		if !needed || i < 0 {
			continue
		}
		finding := Finding{
			ID: fmt.Sprintf("port-%d-%s", p.number, p.protocol), Severity: severity,
			Message: fmt.Sprintf("port %d/%s is for %s, and is taken", p.number, p.protocol, p.purpose), Remedy: "stop what has it, or move that to another port",
		}
		switch owner := host.listeners[i].process; {
		case owner.name != "":
			finding.Message += " by " + owner.String()
		case host.root && p.protocol == "udp":
			finding.Message += " by a kernel tunnel, which 'ip -details link' shows"
		}
		if p.field != "" {
			finding.Remedy += ", or set " + p.field
		}
		found = append(found, finding)
	}
	return found
}

// ownsListener reports whether a listener belongs to Thole's own node. On a configured
// host, one whose process is unknown is assumed to.
func (f facts) ownsListener(p port, l listener) bool {
	// The agent of an earlier release serves KubePrism itself.
	if l.name == agentName && (p.listenerName == agentName || p.listenerName == render.KubePrismService) {
		return true
	}
	return f.configured && (l.name == p.listenerName || l.name == "")
}
