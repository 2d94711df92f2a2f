package render

import (
	"cmp"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/resources/secrets"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/hostspec"
)

// Secrets are the keys that a control plane's files are made from.
type Secrets struct {
	// Users own the files, and run the programs.
	Users hostspec.Users

	Kubernetes secrets.KubernetesRootSpec
	Etcd       secrets.EtcdRootSpec
	// APIServer is the URL in the components' kubeconfigs.
	APIServer string

	// Talos's specs have no place for these.
	AcceptedAggregatorCAs []*x509.PEMEncodedCertificate
	AcceptedAccountKeys   []string
	Encryption            config.Object
}

// OSRoot returns the root of trust of the Talos API.
func (n Node) OSRoot() secrets.OSRootSpec {
	root := secrets.OSRootSpec{AcceptedCAs: n.Machine.AcceptedCAs, Token: n.Machine.Token}
	if n.ControlPlane != nil {
		root.IssuingCA = n.Machine.CA
	}
	for _, san := range n.Machine.CertSANs {
		if addr, err := netip.ParseAddr(san); err == nil {
			root.CertSANIPs = append(root.CertSANIPs, addr)
		} else {
			root.CertSANDNSNames = append(root.CertSANDNSNames, san)
		}
	}
	return root
}

// APINames returns the host names and addresses that the Talos API's certificate is valid for.
func (n Node) APINames() []string {
	names := slices.Concat(n.Names(), n.Machine.CertSANs, texts(n.VIPs()))
	if n.Host.PublicAddress != "" {
		names = append(names, n.Host.PublicAddress)
	}
	// On a cloud VM the endpoint is often the only place that has the public address.
	if n.ControlPlane != nil && !slices.Contains(names, n.Cluster.Endpoint.Host) {
		names = append(names, n.Cluster.Endpoint.Host)
	}
	if n.ControlPlane != nil && n.ControlPlane.APIAccess != nil {
		names = append(names, "talos", "talos.default", "talos.default.svc", "talos.default.svc."+n.Network.DNSDomain)
	}
	return names
}

// Secrets returns the keys of a control plane.
func (n Node) Secrets() Secrets {
	// Both URLs parse: package config has checked the endpoint, and the local one is built here.
	endpoint, _ := url.Parse(n.Cluster.Endpoint.URL)
	local, _ := url.Parse(n.LocalAPIServer())
	tokenID, tokenSecret, _ := strings.Cut(n.Cluster.Token, ".")
	encrypted, _ := readEncryption(n.ControlPlane.Encryption) // APIServer reports the error.
	return Secrets{
		AcceptedAggregatorCAs: n.ControlPlane.AcceptedAggregatorCAs,
		AcceptedAccountKeys:   n.ControlPlane.AcceptedAccountKeys,
		Encryption:            n.ControlPlane.Encryption,

		APIServer: n.APIServer(),
		Users:     cmp.Or(n.Host.Users, hostspec.CurrentUsers),
		Etcd:      secrets.EtcdRootSpec{EtcdCA: n.ControlPlane.Etcd.CA},
		Kubernetes: secrets.KubernetesRootSpec{
			Name:                      n.Cluster.Name,
			Endpoint:                  endpoint,
			LocalEndpoint:             local,
			CertSANs:                  slices.Concat(n.Cluster.CertSANs, n.Names(), texts(n.VIPs())),
			APIServerIPs:              n.serviceIPs(1),
			DNSDomain:                 n.Network.DNSDomain,
			IssuingCA:                 n.Cluster.CA,
			AcceptedCAs:               n.Cluster.AcceptedCAs,
			ServiceAccount:            n.ControlPlane.ServiceAccountKey,
			AggregatorCA:              n.ControlPlane.AggregatorCA,
			AESCBCEncryptionSecret:    encrypted.secret("aescbc", "key1"),
			SecretboxEncryptionSecret: encrypted.secret("secretbox", "key2"),
			BootstrapTokenID:          tokenID,
			BootstrapTokenSecret:      tokenSecret,
		},
	}
}
