package render

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	apiserver "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"sigs.k8s.io/yaml"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/pki"
)

// APIServerConfigs are the specs that the API server is rendered from.
type APIServerConfigs struct {
	Server        k8s.APIServerConfigSpec
	Admission     k8s.AdmissionControlConfigSpec
	Audit         k8s.AuditPolicyConfigSpec
	Authorization k8s.AuthorizationConfigSpec

	// Talos's specs have no place for these.
	Authentication config.Object
	NoStartupProbe bool
}

// APIServerConfigs returns the API server's specs.
func (n Node) APIServerConfigs() APIServerConfigs {
	server := n.ControlPlane.APIServer
	configs := APIServerConfigs{
		Server: k8s.APIServerConfigSpec{
			Image:                server.Image,
			CloudProvider:        n.cloudProvider(),
			ControlPlaneEndpoint: n.Cluster.Endpoint.URL,
			EtcdServers:          []string{LocalEtcd},
			LocalPort:            int(n.Cluster.LocalAPIServerPort),
			ServiceCIDRs:         texts(n.Network.ServiceSubnets),
			ExtraArgs:            specArgs(server.ExtraArgs),
			ExtraVolumes:         server.Volumes,
			EnvironmentVariables: server.Env,
			Resources:            server.Resources,
		},
		Admission:     k8s.AdmissionControlConfigSpec{Config: n.ControlPlane.Admission},
		Audit:         k8s.AuditPolicyConfigSpec{Config: n.ControlPlane.AuditPolicy},
		Authorization: k8s.AuthorizationConfigSpec{Image: server.Image, Config: n.ControlPlane.Authorizers},

		Authentication: n.ControlPlane.Authentication,
		NoStartupProbe: n.ControlPlane.NoStartupProbe,
	}
	if !n.Kubelet.SkipRegistration {
		configs.Server.AdvertisedAddress = podIP
	}
	// Pods and the other nodes dial the advertised address, so the server must listen there.
	if bound, ok := singleAddress(lastArg(server.ExtraArgs, "bind-address")); ok && !bound.IsLoopback() {
		configs.Server.AdvertisedAddress = bound.String()
	}
	if _, given := server.ExtraArgs["anonymous-auth"]; !given && n.authenticationFileCoversAnonymous() {
		configs.Server.ExtraArgs["anonymous-auth"] = k8s.ArgValues{}
	}
	return configs
}

// authenticationFileCoversAnonymous reports whether the config writes an authentication
// file with an "anonymous" section. The API server refuses to have that setting both in
// the file and as a flag.
func (n Node) authenticationFileCoversAnonymous() bool {
	server := n.ControlPlane.APIServer
	for _, inPod := range server.ExtraArgs["authentication-config"] {
		for _, volume := range server.Volumes {
			rest, mounted := strings.CutPrefix(path.Clean(inPod)+"/", path.Clean(volume.MountPath)+"/")
			i := slices.IndexFunc(n.HostChanges.Files, func(file config.File) bool { return file.Path == path.Join(volume.HostPath, rest) })
			var file apiserver.AuthenticationConfiguration
			if mounted && i >= 0 && yaml.Unmarshal([]byte(n.HostChanges.Files[i].Content), &file) == nil && file.Anonymous != nil {
				return true
			}
		}
	}
	return false
}

func (n Node) cloudProvider() string {
	if n.Cluster.ExternalCloudProvider {
		return "external"
	}
	return ""
}

var apiServerFlags = flagPolicy{
	field:    "cluster.apiServer.extraArgs",
	additive: []string{"enable-admission-plugins", "authorization-mode", "feature-gates", "tls-cipher-suites"},
	denied: deny(map[string][]string{
		"use cluster.serviceAccount":                  {"service-account-key-file", "service-account-signing-key-file"},
		"use cluster.apiServer.authorizationConfig":   {"authorization-config"},
		"use cluster.acceptedCAs":                     {"client-ca-file"},
		"use cluster.secretboxEncryptionSecret":       {"encryption-provider-config"},
		"use cluster.aggregatorCA":                    {"requestheader-client-ca-file", "proxy-client-cert-file", "proxy-client-key-file"},
		"use cluster.controlPlane.localAPIServerPort": {"secure-port"},
		"the certificate is issued from cluster.ca; add names in cluster.apiServer.certSANs": {"tls-cert-file", "tls-private-key-file"},
		"the certificate is issued from cluster.ca":                                          {"kubelet-client-certificate", "kubelet-client-key"},
		"the API server uses this node's etcd; see cluster.etcd":                             {"etcd-servers", "etcd-cafile", "etcd-certfile", "etcd-keyfile"},
	}),
}

var cipherSuites = []string{
	"TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256",
	"TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
	"TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
	"TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
	"TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305", "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256",
}

// APIServer renders the API server.
func APIServer(configs APIServerConfigs, keys Secrets) (Component, config.Findings) {
	spec, extra := configs.Server, plainArgs(configs.Server.ExtraArgs)
	b := &componentBuilder{
		name: k8s.APIServerID, section: "cluster.apiServer", uid: keys.Users.APIServer, requests: requests("200m", "512Mi"),
		image: spec.Image, volumes: spec.ExtraVolumes, env: spec.EnvironmentVariables, resources: spec.Resources,
	}

	flags := map[string]string{
		"admission-control-config-file":      b.config("admission-control-config.yaml", admissionFile(configs.Admission, extra, &b.findings)),
		"allow-privileged":                   "true",
		"anonymous-auth":                     "false",
		"api-audiences":                      audiences(spec.ControlPlaneEndpoint, extra),
		"audit-log-maxage":                   "30",
		"audit-log-maxbackup":                "10",
		"audit-log-maxsize":                  "100",
		"audit-log-path":                     paths.AuditLogs + "/kube-apiserver.log",
		"audit-policy-file":                  b.config("auditpolicy.yaml", auditFile(configs.Audit, &b.findings)),
		"bind-address":                       "0.0.0.0",
		"enable-admission-plugins":           "NodeRestriction",
		"enable-bootstrap-token-auth":        "true",
		"etcd-servers":                       strings.Join(spec.EtcdServers, ","),
		"kubelet-preferred-address-types":    "InternalIP,ExternalIP,Hostname",
		"profiling":                          "false",
		"requestheader-allowed-names":        "front-proxy-client",
		"requestheader-extra-headers-prefix": "X-Remote-Extra-",
		"requestheader-group-headers":        "X-Remote-Group",
		"requestheader-username-headers":     "X-Remote-User",
		"secure-port":                        strconv.Itoa(spec.LocalPort),
		"service-account-issuer":             spec.ControlPlaneEndpoint,
		"service-cluster-ip-range":           strings.Join(spec.ServiceCIDRs, ","),
		"tls-cipher-suites":                  strings.Join(cipherSuites, ","),
		"tls-min-version":                    "VersionTLS12",
		// A stopping server first leaves the "kubernetes" Service, and kube-proxy and KubePrism
		// follow during this delay. It then closes its port and sends GOAWAY, upon which clients
		// move at once. With shutdown-send-retry-after they would be told to wait 5 s.
		"shutdown-delay-duration": "500ms",
		// Without this, open watches keep a stopping server running until it is killed.
		"shutdown-watch-termination-grace-period": "1s",
	}
	maps.Copy(flags, apiServerCredentials(b, keys))
	if spec.AdvertisedAddress != "" {
		flags["advertise-address"] = spec.AdvertisedAddress
	}
	if spec.CloudProvider != "" && profile(spec.Image).CloudProviderFlag {
		flags["cloud-provider"] = spec.CloudProvider
	}
	if len(configs.Authentication) > 0 {
		text, coversAnonymous := authenticationFile(configs.Authentication, spec.Image, &b.findings)
		if flags["authentication-config"] = b.config("authentication-config.yaml", text); coversAnonymous {
			delete(flags, "anonymous-auth")
		}
	}
	// The API server takes either the file or the older flags.
	if slices.ContainsFunc(slices.Collect(maps.Keys(extra)), func(flag string) bool {
		return flag == "authorization-mode" || strings.HasPrefix(flag, "authorization-webhook-")
	}) {
		flags["authorization-mode"] = "Node,RBAC"
	} else {
		flags["authorization-config"] = b.config("authorization-config.yaml", authorizationFile(configs.Authorization, &b.findings))
	}

	command := apiServerFlags.merge(flags, extra, &b.findings)
	if bound, ok := singleAddress(FlagValue(command, "bind-address")); ok && bound.IsLoopback() && lastArg(extra, "advertise-address") == "" {
		b.findings.Refuse(apiServerFlags.field+".bind-address", "pods and the other nodes cannot reach %s; give an address of this node, or set advertise-address to that of a proxy in front of it", bound)
	}
	container := apiServerContainer(command, spec.LocalPort)
	if configs.NoStartupProbe {
		container.StartupProbe = nil
	}
	server, findings := b.build(command, container, k8s.ExtraVolume{Name: "audit", HostPath: paths.AuditLogs, MountPath: paths.AuditLogs})
	server.Pod.Spec.TerminationGracePeriodSeconds = new(int64(apiServerGrace(command).Round(time.Second).Seconds()))
	return server, findings
}

// apiServerGrace returns how long an API server may take to stop. It is short because the port
// closes after the shutdown delay, while a stream such as "kubectl logs -f" can keep the
// process from exiting.
func apiServerGrace(flags []string) time.Duration {
	grace := 4 * time.Second
	for _, name := range []string{"shutdown-delay-duration", "shutdown-watch-termination-grace-period"} {
		// The API server itself refuses a malformed duration.
		given, _ := time.ParseDuration(FlagValue(flags, name))
		grace += max(given, 0)
	}
	return grace
}

// audiences returns the token audiences that the API server accepts. They include the user's
// issuers, so that pods' tokens stay valid if the endpoint changes and the issuer does not.
func audiences(endpoint string, extra config.Args) string {
	return strings.Join(splitList(slices.Concat(argValues(extra, "service-account-issuer"), []string{endpoint})...), ",")
}

// apiServerContainer returns a container with TCP probes, as the kubelet has no credentials
// for an HTTP one. When each probe first passes, the kubelet tries again to create the mirror
// pod. That failed while this server was down, and would otherwise be retried after a minute.
func apiServerContainer(flags []string, port int) corev1.Container {
	connect := corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Host: probeHost(flags), Port: intstr.FromInt(port)}}
	return corev1.Container{
		SecurityContext: withBindCapability(),
		StartupProbe:    &corev1.Probe{ProbeHandler: connect, PeriodSeconds: 2, FailureThreshold: 150},
		ReadinessProbe:  &corev1.Probe{ProbeHandler: connect, PeriodSeconds: 2, SuccessThreshold: 4, TimeoutSeconds: 15},
	}
}

// apiServerCredentials adds the keys and certificates, and returns their flags.
func apiServerCredentials(b *componentBuilder, keys Secrets) map[string]string {
	root := keys.Kubernetes
	publicKey, err := pki.PublicKey(root.ServiceAccount.Key)
	if err != nil {
		b.findings.Refuse("cluster.serviceAccount", "%v", err)
	}

	serving := b.certificate("apiserver.pem", root.IssuingCA, pki.Request{
		CommonName: k8s.APIServerID, Organizations: []string{"kube-master"}, Server: true,
		Hosts: slices.Concat(root.CertSANs, texts(root.APIServerIPs), []string{
			root.Endpoint.Hostname(), root.LocalEndpoint.Hostname(), "localhost", "127.0.0.1",
			"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + root.DNSDomain,
		}),
	})
	kubelet := b.certificate("apiserver-kubelet-client.pem", root.IssuingCA, pki.Request{
		CommonName: "apiserver-kubelet-client", Organizations: []string{constants.KubernetesAdminCertOrganization}, Client: true,
	})
	proxy := b.certificate("front-proxy-client.pem", root.AggregatorCA, pki.Request{CommonName: "front-proxy-client", Client: true})
	etcd := b.certificate("etcd-client.pem", keys.Etcd.EtcdCA, pki.Request{CommonName: k8s.APIServerID, Client: true})

	return map[string]string{
		"client-ca-file":                   b.secret("ca.crt", pki.Bundle(root.AcceptedCAs)),
		"encryption-provider-config":       b.secret("encryptionconfig.yaml", encryptionFile(keys.Encryption, &b.findings)),
		"etcd-cafile":                      b.secret("etcd-client-ca.crt", keys.Etcd.EtcdCA.Crt),
		"requestheader-client-ca-file":     b.secret("aggregator-ca.crt", joinPEM(root.AggregatorCA.Crt, pki.Bundle(keys.AcceptedAggregatorCAs))),
		"service-account-key-file":         b.secret("service-account.pub", joinPEM(publicKey, []byte(strings.Join(keys.AcceptedAccountKeys, "\n")))),
		"service-account-signing-key-file": b.secret("service-account.key", root.ServiceAccount.Key),
		"etcd-certfile":                    etcd,
		"etcd-keyfile":                     etcd,
		"kubelet-client-certificate":       kubelet,
		"kubelet-client-key":               kubelet,
		"proxy-client-cert-file":           proxy,
		"proxy-client-key-file":            proxy,
		"tls-cert-file":                    serving,
		"tls-private-key-file":             serving,
	}
}

// joinPEM joins two PEM texts, of which the first may lack its last line break.
func joinPEM(first, more []byte) []byte {
	if len(more) == 0 {
		return first
	}
	return slices.Concat(first, []byte("\n"), more)
}
