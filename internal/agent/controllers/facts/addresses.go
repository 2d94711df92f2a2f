package facts

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/network"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/links"
	"github.com/tholepin/thole/internal/resources"
)

// localLink matches the links of container and VM networks. Their addresses do not identify the
// host: every Docker host has 172.17.0.1.
var localLink = regexp.MustCompile(`^(lo$|docker|br-[0-9a-f]{12}$|virbr|vnet|vboxnet|vmnet|lx[cd]br|incusbr|podman|cni|flannel|cilium_|lxc|cali|vxlan(-v6)?\.calico|tunl|veth|kube-|kubespan$|nodelocaldns|thole)`)

// nodeAddresses decides which of the host's addresses are the node's. Those on the default route's
// link come first.
func nodeAddresses(all []links.Link) []netip.Addr {
	var first, rest []netip.Addr
	for _, link := range all {
		for _, prefix := range link.Addresses {
			if link.Default {
				first = append(first, prefix.Addr())
			} else if !localLink.MatchString(link.Name) {
				rest = append(rest, prefix.Addr())
			}
		}
	}
	return append(first, rest...)
}

// Identity publishes the node's name and addresses in Talos's resources, and a Diagnostic if a
// subnet filter in the config matches no address.
func Identity() reconcile.Controller {
	return reconcile.Controller{
		Name:    "node-identity",
		Inputs:  resources.NodeAnd(),
		Outputs: []resources.Ref{resources.Hostname, resources.NodeAddresses, resources.Nodename, resources.NodeIP, resources.Diagnostics},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			host := resources.HostFacts.Get(p)
			name, addresses := host.Hostname, host.Addresses

			if node := resources.Node(p); node != nil {
				name, addresses = node.FQDN(), node.Addresses()
				resources.Nodename.Put(p, k8s.NodenameSpec{Nodename: node.Name(), SkipNodeRegistration: node.Kubelet.SkipRegistration})
				resources.NodeIP.Put(p, k8s.NodeIPSpec{Addresses: node.NodeIPs()})
				diagnoseFilter(p, "kubelet-address", "machine.kubelet.nodeIP.validSubnets", node.Kubelet.NodeIP, addresses)
				if node.ControlPlane != nil {
					diagnoseFilter(p, "etcd-advertised-address", "cluster.etcd.advertisedSubnets", node.ControlPlane.Etcd.Advertised, addresses)
					diagnoseFilter(p, "etcd-listen-address", "cluster.etcd.listenSubnets", node.ControlPlane.Etcd.Listen, addresses)
				}
			}

			short, domain, _ := strings.Cut(name, ".")
			resources.Hostname.Put(p, network.HostnameStatusSpec{Hostname: short, Domainname: domain})
			var prefixes []netip.Prefix
			for _, addr := range addresses {
				prefixes = append(prefixes, netip.PrefixFrom(addr, addr.BitLen()))
			}
			resources.NodeAddresses.ID(network.NodeAddressDefaultID).Put(p, network.NodeAddressSpec{Addresses: prefixes[:min(len(prefixes), 1)]})
			for _, id := range []string{network.NodeAddressCurrentID, network.NodeAddressRoutedID} {
				resources.NodeAddresses.ID(id).Put(p, network.NodeAddressSpec{Addresses: prefixes})
				resources.NodeAddresses.ID(network.FilteredNodeAddressID(id, k8s.NodeAddressFilterNoK8s)).Put(p, network.NodeAddressSpec{Addresses: prefixes})
			}
			return nil
		},
	}
}

func diagnoseFilter(w resources.Writer, id, field string, filter config.SubnetFilter, addresses []netip.Addr) {
	if len(filter) > 0 && len(filter.Pick(addresses)) == 0 {
		resources.Diagnostics.ID(id).Put(w, runtime.DiagnosticSpec{
			Message: field + " matches none of this host's addresses",
			Details: []string{fmt.Sprintf("the subnets are %v, and the addresses %v", filter, addresses)},
		})
	}
}
