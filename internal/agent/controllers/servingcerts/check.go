package servingcerts

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/pki"
)

const nodesGroup = "system:nodes"

var servingUsages = sets.New(certificatesv1.UsageServerAuth, certificatesv1.UsageDigitalSignature, certificatesv1.UsageKeyEncipherment)

// inUse reports whether the kubelet requests its serving certificate from the cluster. As in the
// kubelet, the last flag overrides the config file.
func inUse(kubelet config.Kubelet) bool {
	if values := slices.Concat(kubelet.ExtraArgs["rotate-server-certificates"], kubelet.ExtraArgs["rotate_server_certificates"]); len(values) > 0 {
		on, _ := strconv.ParseBool(values[len(values)-1])
		return on
	}
	return kubelet.ExtraConfig["serverTLSBootstrap"] == true
}

// servingRequest is a CSR that has been checked to be a kubelet's request for a serving certificate
// and nothing else.
type servingRequest struct {
	node  string
	hosts []string
	// credential is the ID of the sender's client certificate, if Kubernetes has recorded it.
	credential string
}

func readRequest(r *request) (servingRequest, error) {
	node, isNode := strings.CutPrefix(r.Spec.Username, "system:node:")
	if !isNode || node == "" || !slices.Contains(r.Spec.Groups, nodesGroup) {
		return servingRequest{}, errors.New("it is not from a kubelet")
	}
	if !slices.Contains(r.Spec.Usages, certificatesv1.UsageServerAuth) || !servingUsages.HasAll(r.Spec.Usages...) {
		return servingRequest{}, errors.New("its usages are not those of a server")
	}
	block, _ := pem.Decode(r.Spec.Request)
	if block == nil {
		return servingRequest{}, errors.New("it is not PEM")
	}
	parsed, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return servingRequest{}, err
	}
	hosts := pki.Hosts(parsed.DNSNames, parsed.IPAddresses)
	switch {
	case parsed.Subject.CommonName != r.Spec.Username || !slices.Equal(parsed.Subject.Organization, []string{nodesGroup}):
		return servingRequest{}, errors.New("its subject is not the kubelet that sent it")
	case len(hosts) == 0 || len(parsed.EmailAddresses)+len(parsed.URIs) > 0:
		return servingRequest{}, errors.New("it must name hosts, and nothing else")
	}
	return servingRequest{node: node, hosts: hosts, credential: strings.Join(r.Spec.Extra[credentialKey], ",")}, nil
}

// match returns why the Node may not have the certificate, or nil if it may.
func (r servingRequest) match(node *corev1.Node, api apiNames, local localKubelet) error {
	for _, host := range r.hosts {
		host = canonical(host)
		switch {
		case !slices.ContainsFunc(node.Status.Addresses, func(address corev1.NodeAddress) bool { return canonical(address.Address) == host }):
			return fmt.Errorf("%q is not among the addresses of Node %s", host, node.Name)
		case api.reserves(host):
			return fmt.Errorf("with %q, Node %s could impersonate the API server or a Service", host, node.Name)
		case api.has(host) && !local.sent(r):
			return fmt.Errorf("with %q, Node %s could impersonate the API server; a control plane grants such a name only to its own kubelet", host, node.Name)
		}
	}
	return nil
}

// apiNames are the names and addresses by which clients reach an API server.
type apiNames struct {
	network config.Network
	// hosts are the names and addresses in any control plane's certificate, and what the cluster's endpoint resolves to.
	hosts []string
}

// has reports whether an API server is known by a host, also through a wildcard.
func (a apiNames) has(host string) bool {
	_, domain, _ := strings.Cut(host, ".")
	return slices.ContainsFunc(a.hosts, func(other string) bool { return canonical(other) == host || canonical(other) == "*."+domain })
}

// reserves reports whether no Node may use a host: loopback, a Service's name or address, or an
// invalid name.
func (a apiNames) reserves(host string) bool {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.IsLoopback() || slices.ContainsFunc(a.network.ServiceSubnets, func(subnet netip.Prefix) bool { return subnet.Contains(addr) })
	}
	// The DNS check also rejects a wildcard.
	return len(validation.IsDNS1123Subdomain(host)) > 0 || slices.Contains([]string{"localhost", "kubernetes", "kubernetes.default"}, host) ||
		strings.HasSuffix(host, ".svc") || strings.HasSuffix(host, ".svc."+a.network.DNSDomain)
}

func canonical(host string) string {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.Unmap().String()
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}
