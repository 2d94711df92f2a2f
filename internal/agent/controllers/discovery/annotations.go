package discovery

import (
	"encoding/base64"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"

	"github.com/tholepin/thole/internal/kube"
)

const (
	idKey        = constants.ClusterNodeIDAnnotation
	addressesKey = constants.NetworkSelfIPsAnnotation
	portKey      = constants.NetworkAPIServerPortAnnotation
	meshIPKey    = constants.KubeSpanIPAnnotation
	publicKeyKey = constants.KubeSpanPublicKeyAnnotation
	prefixesKey  = constants.KubeSpanAssignedPrefixesAnnotation
	endpointsKey = constants.KubeSpanKnownEndpointsAnnotation
	excludedKey  = constants.KubeSpanExcludeAdvertisedNetworksAnnotation

	oldControlPlaneLabel = "node-role.kubernetes.io/master"

	// maxItems bounds what one Node's annotation can cost every other node.
	maxItems = 256
)

var (
	annotationKeys = [...]string{idKey, addressesKey, portKey, meshIPKey, publicKeyKey, prefixesKey, endpointsKey, excludedKey}
	validID        = regexp.MustCompile(`^[0-9A-Za-z_-]{1,128}$`)
)

// annotate returns the Node annotations that describe an affiliate. An empty value means that the
// annotation must be absent.
func annotate(a cluster.AffiliateSpec) map[string]string {
	annotations := map[string]string{
		idKey:        a.NodeID,
		addressesKey: join(a.Addresses),
		publicKeyKey: a.KubeSpan.PublicKey,
		prefixesKey:  join(a.KubeSpan.AdditionalAddresses),
		endpointsKey: join(a.KubeSpan.Endpoints),
		excludedKey:  join(a.KubeSpan.ExcludeAdvertisedNetworks),
	}
	if a.ControlPlane != nil {
		annotations[portKey] = strconv.Itoa(a.ControlPlane.APIServerPort)
	}
	if a.KubeSpan.Address.IsValid() {
		annotations[meshIPKey] = a.KubeSpan.Address.String()
	}
	return annotations
}

func join[T fmt.Stringer](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return strings.Join(texts, ",")
}

// difference returns the annotations to patch, with nil for those to delete.
func difference(have, want map[string]string) map[string]*string {
	patch := map[string]*string{}
	for _, key := range annotationKeys {
		switch value, exists := have[key]; {
		case want[key] == "" && exists:
			patch[key] = nil
		case want[key] != value:
			patch[key] = new(want[key])
		}
	}
	return patch
}

// relevantFields returns the fields of a Node that affiliateOf reads, so that other changes trigger
// no pass.
func relevantFields(node kube.Node) any {
	var values [len(annotationKeys)]string
	for i, key := range annotationKeys {
		values[i] = node.Annotations[key]
	}
	return []any{values, node.Hostname, node.OS, machineType(node)}
}

func machineType(node kube.Node) machine.Type {
	for _, label := range []string{constants.LabelNodeRoleControlPlane, oldControlPlaneLabel} {
		if _, has := node.Labels[label]; has {
			return machine.TypeControlPlane
		}
	}
	return machine.TypeWorker
}

// affiliateOf parses a Node's annotations, and describes the malformed items that it dropped. The
// affiliate has no ID if the Node has no valid ID annotation.
func affiliateOf(node kube.Node) (cluster.AffiliateSpec, []string) {
	r := &annotationReader{annotations: node.Annotations}
	id := readOne(r, idKey, "a node ID", func(text string) (string, bool) { return text, validID.MatchString(text) })
	if id == "" {
		return cluster.AffiliateSpec{}, r.problems
	}
	a := cluster.AffiliateSpec{
		NodeID: id, Nodename: node.Name, Hostname: node.Hostname, OperatingSystem: node.OS, MachineType: machineType(node),
		Addresses:    readList(r, addressesKey, "an IP address", parseAddr),
		ControlPlane: readOne(r, portKey, "a port", parsePort),
		KubeSpan: cluster.KubeSpanAffiliateSpec{
			PublicKey:                 readOne(r, publicKeyKey, "a WireGuard key", parseKey),
			Address:                   readOne(r, meshIPKey, "an IP address", parseAddr),
			AdditionalAddresses:       readList(r, prefixesKey, "a subnet", parsePrefix),
			Endpoints:                 readList(r, endpointsKey, "an address and port", parseEndpoint),
			ExcludeAdvertisedNetworks: readList(r, excludedKey, "a subnet", parsePrefix),
		},
	}
	return a, r.problems
}

type annotationReader struct {
	annotations map[string]string
	problems    []string
}

func (r *annotationReader) drop(key, text, what string) {
	r.problems = append(r.problems, fmt.Sprintf("%s: %.64q is not %s", key, text, what))
}

func readOne[T any](r *annotationReader, key, what string, parse func(string) (T, bool)) (none T) {
	text := r.annotations[key]
	if text == "" {
		return none
	}
	value, ok := parse(text)
	if !ok {
		r.drop(key, text, what)
		return none
	}
	return value
}

func readList[T any](r *annotationReader, key, what string, parse func(string) (T, bool)) (values []T) {
	if r.annotations[key] == "" {
		return nil
	}
	texts := strings.SplitN(r.annotations[key], ",", maxItems+1)
	if len(texts) > maxItems {
		texts = texts[:maxItems]
		r.problems = append(r.problems, fmt.Sprintf("%s: only the first %d items are read", key, maxItems))
	}
	for _, text := range texts {
		if value, ok := parse(strings.TrimSpace(text)); ok {
			values = append(values, value)
		} else {
			r.drop(key, text, what)
		}
	}
	return values
}

func parseAddr(text string) (netip.Addr, bool) {
	addr, err := netip.ParseAddr(text)
	return addr.Unmap(), err == nil && addr.Zone() == ""
}

func parsePrefix(text string) (netip.Prefix, bool) {
	prefix, err := netip.ParsePrefix(text)
	return prefix, err == nil
}

func parseEndpoint(text string) (netip.AddrPort, bool) {
	endpoint, err := netip.ParseAddrPort(text)
	return endpoint, err == nil && endpoint.Port() != 0 && endpoint.Addr().Zone() == ""
}

func parsePort(text string) (*cluster.ControlPlane, bool) {
	port, err := strconv.ParseUint(text, 10, 16)
	return &cluster.ControlPlane{APIServerPort: int(port)}, err == nil && port != 0
}

func parseKey(text string) (string, bool) {
	key, err := base64.StdEncoding.DecodeString(text)
	return text, err == nil && len(key) == 32
}
