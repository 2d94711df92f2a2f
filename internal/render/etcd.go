package render

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/etcd"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/release"
)

// LocalEtcd is the client URL of a control plane's own etcd member.
const LocalEtcd = "https://127.0.0.1:2379"

// EtcdOrigin is how a member came into its cluster. etcd reads it only on its
// first start; it is passed on every start so that the flags never change.
type EtcdOrigin struct {
	// Token is set for the member that bootstrapped the cluster.
	Token string `json:"token,omitempty"`
	// Peers are "name=peer URL" for every member at the time, this one included.
	Peers []string `json:"peers"`
}

// EtcdSpec returns etcd's spec. It has no advertised address if the host has
// none that passes the config's filter.
func (n Node) EtcdSpec() etcd.SpecSpec {
	given := n.ControlPlane.Etcd
	spec := etcd.SpecSpec{
		Name:                  n.ShortName(),
		Image:                 given.Image,
		ExtraArgs:             map[string]etcd.ArgValues{},
		AdvertisedAddresses:   given.Advertised.Pick(n.Addresses()),
		ListenPeerAddresses:   []netip.Addr{netip.IPv4Unspecified()},
		ListenClientAddresses: []netip.Addr{netip.IPv4Unspecified()},
	}
	if len(given.Advertised) == 0 {
		// The kubelet's address is the one that the other nodes are known to reach.
		preferred := append(n.NodeIPs(), n.Addresses()...)
		spec.AdvertisedAddresses = preferred[:min(len(preferred), 1)]
	}
	if len(given.Listen) > 0 {
		spec.ListenPeerAddresses = given.Listen.Pick(n.Addresses())
		spec.ListenClientAddresses = append([]netip.Addr{netip.MustParseAddr("127.0.0.1")}, spec.ListenPeerAddresses...)
	}
	for name, values := range given.ExtraArgs {
		spec.ExtraArgs[name] = etcd.ArgValues{Values: values}
	}
	return spec
}

// EtcdPeerURLs returns where the other members reach this one.
func EtcdPeerURLs(spec etcd.SpecSpec) []string {
	if given, ok := spec.ExtraArgs["initial-advertise-peer-urls"]; ok {
		return splitList(given.Values...)
	}
	return httpsURLs(spec.AdvertisedAddresses, constants.EtcdPeerPort)
}

var etcdFlags = flagPolicy{
	field:    "cluster.etcd.extraArgs",
	additive: []string{"feature-gates"},
	denied: deny(map[string][]string{
		"the member takes the node's host name":                                            {"name"},
		"etcd's data is kept in " + paths.EtcdData + "; mount another disk there":          {"data-dir", "wal-dir"},
		"use cluster.etcd.listenSubnets":                                                   {"listen-peer-urls", "listen-client-urls"},
		"etcd's health is checked on its client port; for metrics use listen-metrics-urls": {"listen-client-http-urls"},
		"certificates are issued from cluster.etcd.ca, and always required": {
			"auto-tls", "peer-auto-tls", "client-cert-auth", "peer-client-cert-auth", "cert-file", "key-file",
			"peer-cert-file", "peer-key-file", "trusted-ca-file", "peer-trusted-ca-file",
		},
		"it would split the cluster; recover with 'talosctl bootstrap --recover-from'": {"force-new-cluster"},
		"it would replace all other flags; give each setting as a flag":                {"config-file"},
		"a power cut would lose data":                                                  {"unsafe-no-fsync"},
	}),
}

// Etcd renders the local member. Names are what its certificates are valid for.
func Etcd(spec etcd.SpecSpec, origin EtcdOrigin, keys Secrets, names []string) (Service, config.Findings) {
	server, peer := paths.EtcdSecrets+"/server.pem", paths.EtcdSecrets+"/peer.pem"
	defaults := map[string]string{
		"name":                        spec.Name,
		"data-dir":                    paths.EtcdData,
		"listen-peer-urls":            strings.Join(httpsURLs(spec.ListenPeerAddresses, constants.EtcdPeerPort), ","),
		"listen-client-urls":          strings.Join(httpsURLs(spec.ListenClientAddresses, constants.EtcdClientPort), ","),
		"advertise-client-urls":       strings.Join(httpsURLs(spec.AdvertisedAddresses, constants.EtcdClientPort), ","),
		"initial-advertise-peer-urls": strings.Join(EtcdPeerURLs(spec), ","),
		"initial-cluster":             strings.Join(origin.Peers, ","),
		"initial-cluster-state":       "existing",
		"auto-tls":                    "false",
		"peer-auto-tls":               "false",
		"client-cert-auth":            "true",
		"peer-client-cert-auth":       "true",
		"cert-file":                   server,
		"key-file":                    server,
		"peer-cert-file":              peer,
		"peer-key-file":               peer,
		"trusted-ca-file":             paths.EtcdCA,
		"peer-trusted-ca-file":        paths.EtcdCA,
	}
	if origin.Token != "" {
		defaults["initial-cluster-state"], defaults["initial-cluster-token"] = "new", origin.Token
	}
	profile := release.EtcdProfileOf(EtcdVersion(spec.Image))
	if profile.HTTPPort {
		// Talos moves the endpoints with listen-client-http-urls. This flag also leaves them on the
		// client port, where agents, of older releases too, check a member's health.
		defaults["listen-metrics-urls"] = strings.Join(httpsURLs(spec.ListenClientAddresses, release.EtcdHTTPPort), ",")
	}
	if profile.FeatureGates {
		defaults["feature-gates"] = "InitialCorruptCheck=true,CompactHashCheck=true"
		defaults["watch-progress-notify-interval"] = "5s"
	} else {
		defaults["experimental-initial-corrupt-check"] = "true"
		defaults["experimental-compact-hash-check-enabled"] = "true"
		defaults["experimental-watch-progress-notify-interval"] = "5s"
	}

	extra := config.Args{}
	for name, values := range spec.ExtraArgs {
		extra[name] = values.Values
	}
	var findings config.Findings
	args := etcdFlags.merge(defaults, extra, &findings)

	ca := keys.Etcd.EtcdCA
	member := func(hosts ...string) pki.Request {
		return pki.Request{CommonName: spec.Name, Hosts: slices.Concat(names, hosts), Server: true, Client: true, Lifetime: pki.Year}
	}
	// etcd gets none of the config's environment: members must not talk through a proxy.
	return Service{Image: spec.Image, Args: args, Files: hostspec.FileSet{
		Owner: keys.Users.Etcd,
		Dirs:  []string{paths.EtcdData},
		Files: []hostspec.File{{Path: paths.EtcdCA, Content: ca.Crt, Secret: true}},
		Certificates: []pki.Certificate{
			{Path: server, CA: ca, Request: member("localhost", "127.0.0.1", "::1")},
			{Path: peer, CA: ca, Request: member()},
			{Path: paths.EtcdClientCert, CA: ca, Request: pki.Request{CommonName: "thole", Client: true, Lifetime: pki.Year}},
		},
	}}, findings
}

func httpsURLs(addrs []netip.Addr, port int) []string {
	var urls []string
	for _, addr := range addrs {
		urls = append(urls, httpsURL(addr.String(), port))
	}
	return urls
}
