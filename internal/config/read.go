package config

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"

	"github.com/distribution/reference"
	"github.com/siderolabs/crypto/x509"
	talos "github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"

	"github.com/tholepin/thole/internal/pki"
)

// reader fills a Model from machinery's accessors, checking each value by itself.
type reader struct {
	talos.Provider
	*Findings
	raw     *v1alpha1.Config
	added   []placedDocument
	origins origins
}

func (c *Config) readModel(provider talos.Provider, findings *Findings) *Model {
	r := reader{Provider: provider, Findings: findings, raw: provider.RawV1Alpha1(), added: c.added, origins: c.origins}
	machine := r.Machine()
	security := machine.Security()

	model := &Model{
		Debug:        r.Debug(),
		Type:         machine.Type(),
		Machine:      r.trust("machine", security.IssuingCA(), security.AcceptedCAs(), security.Token(), security.CertSANs()),
		Cluster:      r.cluster(),
		Network:      r.network(),
		Kubelet:      r.kubelet(),
		Node:         NodeMetadata{Labels: machine.NodeLabels(), Annotations: machine.NodeAnnotations(), Taints: machine.NodeTaints()},
		Pods:         machine.Pods(),
		Discovery:    r.discovery(),
		KubeSpan:     r.kubeSpan(),
		Env:          r.env(),
		TrustedRoots: r.trustedRoots(),
	}
	model.Registries, model.Resolver, model.LogSinks = r.registries(), r.resolver(), r.logSinks()
	model.EventSink = orZero(r.Runtime().EventsEndpoint())
	model.HostChanges, model.Runtime = r.hostChanges()
	if hostname := r.NetworkHostnameConfig(); hostname != nil {
		model.Hostname = hostname.Hostname()
	}
	if prism := machine.Features().KubePrism(); prism.Enabled() {
		model.KubePrismPort = r.port("machine.features.kubePrism.port", prism.Port())
	}
	if model.Type.IsControlPlane() {
		model.ControlPlane = r.controlPlane()
		r.completeControlPlane(model)
	}
	return model
}

func (r reader) trust(section string, ca *x509.PEMEncodedCertificateAndKey, accepted []*x509.PEMEncodedCertificate, token string, sans []string) Trust {
	trust := Trust{Token: token, CertSANs: sans}
	if r.Machine().Type().IsControlPlane() {
		r.issuer(section+".ca", ca)
	}
	if ca != nil && len(ca.Crt) > 0 {
		trust.CA = ca
		trust.AcceptedCAs = append(trust.AcceptedCAs, &x509.PEMEncodedCertificate{Crt: ca.Crt})
		r.certificate(section+".ca", ca.Crt)
	}
	for i, other := range accepted {
		trust.AcceptedCAs = append(trust.AcceptedCAs, other)
		r.certificate(fmt.Sprintf("%s.acceptedCAs[%d]", section, i), other.Crt)
	}
	if len(trust.AcceptedCAs) == 0 {
		r.Refuse(section+".ca", "is required")
	}
	if token == "" {
		r.Refuse(section+".token", "is required")
	}
	for _, san := range sans {
		if _, err := netip.ParseAddr(san); err != nil && !sanPattern.MatchString(san) {
			r.Refuse(map[string]string{"machine": "machine.certSANs", "cluster": "cluster.apiServer.certSANs"}[section],
				"%q is neither an IP address nor a DNS name; give it without scheme or port", san)
		}
	}
	return trust
}

var (
	sanPattern   = regexp.MustCompile(`^((\*\.)?[\w-]+(\.[\w-]+)*)?$`)
	tokenPattern = regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)
)

func (r reader) certificate(field string, text []byte) {
	if _, err := pki.ParseCertificate(text); err != nil {
		r.Refuse(field, "%v", err)
	}
}

func (r reader) issuer(field string, ca *x509.PEMEncodedCertificateAndKey) *x509.PEMEncodedCertificateAndKey {
	if _, err := pki.ParseCA(ca); err != nil {
		r.Refuse(field, "%v", err)
	}
	return ca
}

func (r reader) cluster() Cluster {
	cluster := r.Cluster()
	token := r.raw.ClusterConfig.BootstrapToken
	if token != "" && !tokenPattern.MatchString(token) {
		r.Refuse("cluster.token", "must be 6 lower-case letters or digits, a dot, and 16 more")
	}

	endpoint := cluster.Endpoint()
	if endpoint.Scheme != "https" {
		r.Refuse("cluster.controlPlane.endpoint", "must start with https://")
	}
	port, _ := strconv.Atoi(cmp.Or(endpoint.Port(), "443"))
	return Cluster{
		Trust:                 r.trust("cluster", cluster.IssuingCA(), cluster.AcceptedCAs(), token, cluster.CertSANs()),
		ID:                    cluster.ID(),
		Name:                  cluster.Name(),
		Secret:                cluster.Secret(),
		Endpoint:              Endpoint{URL: endpoint.String(), Host: endpoint.Hostname(), Port: r.port("cluster.controlPlane.endpoint", port)},
		LocalAPIServerPort:    r.port("cluster.controlPlane.localAPIServerPort", cluster.LocalAPIServerPort()),
		ExternalCloudProvider: cluster.ExternalCloudProvider().Enabled(),
	}
}

func (r reader) network() Network {
	network := r.Cluster().Network()
	model := Network{
		CNI:            r.cni(),
		DNSDomain:      network.DNSDomain(),
		PodSubnets:     r.subnets("cluster.network.podSubnets", network.PodCIDRs()),
		ServiceSubnets: r.subnets("cluster.network.serviceSubnets", network.ServiceCIDRs()),
	}
	for i, services := range model.ServiceSubnets {
		field := fmt.Sprintf("cluster.network.serviceSubnets[%d]", i)
		if j := slices.IndexFunc(model.PodSubnets, services.Overlaps); j >= 0 {
			r.Refuse(field, "%s overlaps the pod subnet %s", services, model.PodSubnets[j])
		}
		if services.Addr().BitLen()-services.Bits() < 4 {
			r.Refuse(field, "%s is too small: the DNS Service takes its tenth address", services)
		}
	}
	return model
}

// subnets reads one subnet, or one of each family.
func (r reader) subnets(field string, texts []string) []netip.Prefix {
	var subnets []netip.Prefix
	for i, text := range texts {
		subnet, err := netip.ParsePrefix(text)
		switch item := fmt.Sprintf("%s[%d]", field, i); {
		case err != nil:
			r.Refuse(item, "%q is not a subnet such as 10.244.0.0/16", text)
		case slices.ContainsFunc(subnets, func(other netip.Prefix) bool { return other.Addr().Is4() == subnet.Addr().Is4() }):
			r.Refuse(item, "Kubernetes takes one subnet of each address family; note that a patch adds to this list, and does not replace it")
		default:
			subnets = append(subnets, subnet.Masked())
		}
	}
	return subnets
}

func (r reader) subnetFilter(field string, texts []string) SubnetFilter {
	var filter SubnetFilter
	for i, text := range texts {
		rule, err := ParseSubnetRule(text)
		if err != nil {
			r.Refuse(fmt.Sprintf("%s[%d]", field, i), "%v", err)
			continue
		}
		filter = append(filter, rule)
	}
	return filter
}

func (r reader) kubelet() Kubelet {
	kubelet := r.Machine().Kubelet()
	model := Kubelet{
		Image:              r.image("machine.kubelet.image", orZero(r.raw.MachineConfig.MachineKubelet).KubeletImage),
		ExtraArgs:          kubelet.ExtraArgs(),
		ExtraConfig:        kubelet.ExtraConfig(),
		NodeIP:             r.subnetFilter("machine.kubelet.nodeIP.validSubnets", kubelet.NodeIP().ValidSubnets()),
		SeccompDefault:     kubelet.DefaultRuntimeSeccompProfileEnabled(),
		RegisterWithFQDN:   kubelet.RegisterWithFQDN(),
		SkipRegistration:   kubelet.SkipNodeRegistration(),
		NoManifestsFolder:  kubelet.DisableManifestsDirectory(),
		CredentialProvider: kubelet.CredentialProviderConfig(),
	}
	model.SeccompProfiles = r.seccompProfiles()
	for i, text := range kubelet.ClusterDNS() {
		addr, err := netip.ParseAddr(text)
		if err != nil {
			r.Refuse(fmt.Sprintf("machine.kubelet.clusterDNS[%d]", i), "%q is not an IP address", text)
		}
		model.ClusterDNS = append(model.ClusterDNS, addr)
	}
	for i, mount := range kubelet.ExtraMounts() {
		if path.Clean(mount.Source) != path.Clean(mount.Destination) {
			r.Refuse(fmt.Sprintf("machine.kubelet.extraMounts[%d]", i),
				"the kubelet sees the host's own files, so source and destination must be the same; mount %s at %s on the host", mount.Source, mount.Destination)
		}
	}
	return model
}

// image checks an image's name. It leaves an empty one for fillImages, because the default
// depends on the node.
func (r reader) image(field, given string) string {
	if _, err := reference.ParseDockerRef(given); err != nil && given != "" {
		r.Refuse(field, "%q is not an image name: %v", given, err)
	}
	return given
}

func (r reader) port(field string, port int) uint16 {
	if port < 1 || port > math.MaxUint16 {
		r.Refuse(field, "%d is not a port from 1 to 65535", port)
		return 0
	}
	return uint16(port)
}

func orZero[T any](pointer *T) T {
	if pointer == nil {
		pointer = new(T)
	}
	return *pointer
}
