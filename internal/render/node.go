// Package render works out everything that a node runs from its config.
//
// It is pure: no I/O, no clock, no text templates. It works in two steps. The
// methods of Node turn the Model and the host's facts into Talos's Config specs;
// functions then turn those specs into Kubernetes objects, flags and files, and
// never see the Model. Where Talos has no Config spec, as for containerd, a method
// returns the result itself. The check of a new config and the running node call
// the same code, so what was accepted is what runs.
package render

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/hostspec"
)

// Host is what rendering needs to know about the machine.
type Host struct {
	Hostname string `yaml:"hostname"`
	// Addresses start with those of the default route's link, and leave out
	// container and VM bridges.
	Addresses     []netip.Addr `yaml:"addresses"`
	Gateways      []netip.Addr `yaml:"gateways"`
	Nameservers   []netip.Addr `yaml:"nameservers"`
	SearchDomains []string     `yaml:"searchDomains"`
	// PublicAddress is an address or a name by which clients reach the host, if it is on no link.
	PublicAddress string `yaml:"publicAddress"`
	// ProviderID is set on a host of a Cluster API pool.
	ProviderID string `yaml:"providerID,omitempty"`

	Systemd          bool `yaml:"systemd"`
	CgroupV2         bool `yaml:"cgroupV2"`
	HugeTLB          bool `yaml:"hugetlb"`
	AppArmor         bool `yaml:"apparmor"`
	CanLowerOOMScore bool `yaml:"canLowerOOMScore"`
	// SharedKernel is true on a node of a local cluster.
	SharedKernel bool `yaml:"sharedKernel"`

	// Users are those of the control plane. The zero value stands for the current ones.
	Users hostspec.Users `yaml:"users"`
	// OtherRuntime is the program of the host's own containerd or Docker, if it has one. It owns
	// containerd's usual paths.
	OtherRuntime string `yaml:"otherRuntime"`
}

// ShortName returns that of a node whose config gives it no name.
func (h Host) ShortName() string { return Node{Model: &config.Model{}, Host: h}.ShortName() }

// Node is a config together with the facts of the host that it runs on.
type Node struct {
	*config.Model
	Host Host
}

// FQDN returns the configured host name, or else the host's own, in the
// characters that Kubernetes allows.
func (n Node) FQDN() string {
	name := n.Hostname
	if name == "" {
		name = n.Host.Hostname
	}
	return strings.Trim(strings.Map(func(r rune) rune {
		switch {
		case r == '_':
			return '-'
		case r == '-' || r == '.' || r >= 'a' && r <= 'z' || r >= '0' && r <= '9':
			return r
		default:
			return -1
		}
	}, strings.ToLower(name)), "-.")
}

// ShortName returns the host name up to its first dot. It names the etcd member.
func (n Node) ShortName() string {
	short, _, _ := strings.Cut(n.FQDN(), ".")
	return short
}

// Name returns the name of the Kubernetes Node.
func (n Node) Name() string {
	if n.Kubelet.RegisterWithFQDN {
		return n.FQDN()
	}
	return n.ShortName()
}

func (n Node) checkName(findings *config.Findings) {
	if n.ShortName() == "localhost" || len(validation.IsDNS1123Subdomain(n.Name())) > 0 {
		findings.Refuse("HostnameConfig.hostname", "%q cannot name a node; set a host name here, or on the host", n.Name())
	}
}

// Addresses returns the host's addresses, without virtual IPs and those in the pod and Service subnets.
func (n Node) Addresses() []netip.Addr {
	return slices.DeleteFunc(slices.Clone(n.Host.Addresses), func(addr netip.Addr) bool {
		contains := func(subnet netip.Prefix) bool { return subnet.Contains(addr) }
		return slices.ContainsFunc(n.Network.PodSubnets, contains) || slices.ContainsFunc(n.Network.ServiceSubnets, contains) || slices.Contains(n.VIPs(), addr)
	})
}

// VIPs returns the addresses that move between control planes.
func (n Node) VIPs() []netip.Addr {
	if n.ControlPlane == nil {
		return nil
	}
	var addrs []netip.Addr
	for _, vip := range n.ControlPlane.VIPs {
		addrs = append(addrs, vip.Address)
	}
	return addrs
}

// NodeIPs returns the kubelet's addresses: the first of each family that passes the config's
// filter. If the filter names no subnet to include, only the Service subnets' families count.
func (n Node) NodeIPs() []netip.Addr {
	candidates := n.Kubelet.NodeIP.Pick(n.Addresses())
	var picked []netip.Addr
	take := func(is4 bool) {
		inFamily := func(addr netip.Addr) bool { return addr.Is4() == is4 }
		if i := slices.IndexFunc(candidates, inFamily); i >= 0 && !slices.ContainsFunc(picked, inFamily) {
			picked = append(picked, candidates[i])
		}
	}
	// The API server advertises the first, which must be of the first Service family.
	for _, subnet := range n.Network.ServiceSubnets {
		take(subnet.Addr().Is4())
	}
	if slices.ContainsFunc(n.Kubelet.NodeIP, func(rule config.SubnetRule) bool { return !rule.Exclude }) {
		take(true)
		take(false)
	}
	return picked
}

// Names returns the host names and addresses that this node's certificates are valid for.
func (n Node) Names() []string {
	return append([]string{n.ShortName(), n.FQDN()}, texts(n.Addresses())...)
}

// APIServer returns the URL at which this node's kubelet reaches the API.
func (n Node) APIServer() string {
	if n.ControlPlane != nil && n.KubePrismPort == 0 {
		return n.LocalAPIServer()
	}
	return n.podAPIServer()
}

// podAPIServer returns the URL of the Kubernetes API for pods in the host's network, on any node.
func (n Node) podAPIServer() string {
	if n.KubePrismPort != 0 {
		return loopbackURL(n.KubePrismPort)
	}
	return n.Cluster.Endpoint.URL
}

// BuiltinPodNetwork reports whether the agent itself connects the pods.
func (n Node) BuiltinPodNetwork() bool { return n.Network.CNI == constants.FlannelCNI }

// MayRunPodNetwork is BuiltinPodNetwork, but true too on a worker that has yet to learn its cluster's CNI.
func (n Node) MayRunPodNetwork() bool {
	return n.BuiltinPodNetwork() || n.Network.CNI == config.ClusterCNI
}

// ReadsAllNodes reports whether nodes of this config need to see every Node.
func (n Node) ReadsAllNodes() bool {
	return n.BuiltinPodNetwork() || n.Discovery.Kubernetes || n.KubeSpan != nil && n.KubeSpan.AdvertiseKubernetesNetworks
}

// serviceIPs returns the nth address of each Service subnet.
func (n Node) serviceIPs(nth int) []netip.Addr {
	var addrs []netip.Addr
	for _, subnet := range n.Network.ServiceSubnets {
		addr := subnet.Addr()
		for range nth {
			addr = addr.Next()
		}
		addrs = append(addrs, addr)
	}
	return addrs
}

// APIService returns where pods reach the API server.
func (n Node) APIService() netip.AddrPort { return netip.AddrPortFrom(n.serviceIPs(1)[0], 443) }

func (n Node) dnsIPs() []netip.Addr { return n.serviceIPs(10) }

func loopbackURL(port uint16) string { return httpsURL("127.0.0.1", int(port)) }

func httpsURL(host string, port int) string {
	return "https://" + net.JoinHostPort(host, strconv.Itoa(port))
}

func texts[T interface{ String() string }](values []T) []string {
	var all []string
	for _, value := range values {
		all = append(all, value.String())
	}
	return all
}
