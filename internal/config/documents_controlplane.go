package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
)

// podFields are what the documents of the control plane's three pods share.
type podFields struct {
	Image     string                    `yaml:"image"`
	ExtraArgs v1alpha1.Args             `yaml:"extraArgs"`
	Env       v1alpha1.Env              `yaml:"env"`
	Resources *v1alpha1.ResourcesConfig `yaml:"resources"`
}

// isOff reads a field "enabled", which is true if it is left out.
func isOff(enabled *bool) bool { return enabled != nil && !*enabled }

type apiServerDocument struct {
	Header        header    `yaml:",inline"`
	Pod           podFields `yaml:",inline"`
	Port          int       `yaml:"apiPort"`
	CertSANs      []string  `yaml:"certExtraSANs"`
	StartupProbes *bool     `yaml:"startupProbes"`
}

func (d *apiServerDocument) translate(t *translation) {
	if !t.controlPlaneOnly() {
		return
	}
	t.replaces("", "cluster.apiServer")
	t.replaces("apiPort", "cluster.controlPlane.localAPIServerPort")
	t.stands("certExtraSANs", "cluster.apiServer.certSANs")
	t.require("image", d.Pod.Image != "")
	for _, given := range slices.Sorted(maps.Keys(d.Pod.ExtraArgs)) {
		if kind := documentForFlag(strings.ReplaceAll(given, "_", "-")); kind != "" {
			t.refuse("extraArgs."+given, "beside this document the flag cannot be set: use %s", kind)
		}
	}
	server := ensure(&t.cluster.APIServerConfig)
	server.ContainerImage, server.ExtraArgsConfig, server.EnvConfig, server.ResourcesConfig = d.Pod.Image, d.Pod.ExtraArgs, d.Pod.Env, d.Pod.Resources
	server.CertSANs, ensure(&t.cluster.ControlPlane).LocalAPIServerPort = d.CertSANs, d.Port
}

// documentForFlag returns the kind of document that has taken the place of an API server's flag, if any.
func documentForFlag(flag string) string {
	switch {
	case flag == "anonymous-auth", flag == "authentication-config", strings.HasPrefix(flag, "oidc-"):
		return "KubeAuthenticationConfig"
	case flag == "authorization-mode", flag == "authorization-config", strings.HasPrefix(flag, "authorization-webhook-"):
		return "KubeAuthorizerConfig"
	default:
		return ""
	}
}

type admissionDocument struct {
	Header        namedHeader           `yaml:",inline"`
	Configuration v1alpha1.Unstructured `yaml:"configuration"`
}

func (d *admissionDocument) translate(t *translation) {
	if !t.controlPlaneOnly() {
		return
	}
	const old = "cluster.apiServer.admissionControl"
	server := ensure(&t.cluster.APIServerConfig)
	t.replaces("", old)
	t.standsForItem("", old, len(server.AdmissionControlConfig))
	server.AdmissionControlConfig = append(server.AdmissionControlConfig, &v1alpha1.AdmissionPluginConfig{PluginName: d.Header.Name, PluginConfiguration: d.Configuration})
}

type auditDocument struct {
	Header        header                `yaml:",inline"`
	Configuration v1alpha1.Unstructured `yaml:"configuration"`
}

func (d *auditDocument) translate(t *translation) {
	if t.controlPlaneOnly() {
		t.replaces("configuration", "cluster.apiServer.auditPolicy")
		ensure(&t.cluster.APIServerConfig).AuditPolicyConfig = d.Configuration
	}
}

type authenticationDocument struct {
	Header        header                `yaml:",inline"`
	Configuration v1alpha1.Unstructured `yaml:"configuration"`
}

func (*authenticationDocument) translate(t *translation) { t.controlPlaneOnly() }

type authorizerDocument struct {
	Header  namedHeader           `yaml:",inline"`
	Type    string                `yaml:"type"`
	Webhook v1alpha1.Unstructured `yaml:"webhook"`
}

func (d *authorizerDocument) translate(t *translation) {
	if !t.controlPlaneOnly() {
		return
	}
	const old = "cluster.apiServer.authorizationConfig"
	server := ensure(&t.cluster.APIServerConfig)
	if _, later := t.origins[old]; !later {
		t.overrides("", old)
		server.AuthorizationConfigConfig = nil
	}
	t.standsForItem("", old, len(server.AuthorizationConfigConfig))
	server.AuthorizationConfigConfig = append(server.AuthorizationConfigConfig,
		&v1alpha1.AuthorizationConfigAuthorizerConfig{AuthorizerType: d.Type, AuthorizerName: d.Header.Name, AuthorizerWebhook: d.Webhook})
}

type aggregatorCADocument clusterCADocument

func (d *aggregatorCADocument) translate(t *translation) {
	if t.controlPlaneOnly() {
		t.replaces("issuingCA", "cluster.aggregatorCA")
		t.cluster.ClusterAggregatorCA = d.Issuing.pem()
	}
}

type serviceAccountDocument struct {
	Header header `yaml:",inline"`
	Issuer struct {
		PrivateKey string `yaml:"privateKey"`
		URL        string `yaml:"issuerURL"`
	} `yaml:"issuer"`
	Accepted struct {
		PublicKeys []string `yaml:"publicKeys"`
		Issuers    []string `yaml:"issuers"`
		Audiences  []string `yaml:"audiences"`
	} `yaml:"accepted"`
}

func (d *serviceAccountDocument) translate(t *translation) {
	if t.controlPlaneOnly() {
		t.replaces("issuer.privateKey", "cluster.serviceAccount")
		t.require("issuer.issuerURL", d.Issuer.URL != "")
		t.cluster.ClusterServiceAccount = &x509.PEMEncodedKey{Key: []byte(d.Issuer.PrivateKey)}
	}
}

type encryptionDocument struct {
	Header header                `yaml:",inline"`
	Config v1alpha1.Unstructured `yaml:"config"`
}

func (*encryptionDocument) translate(t *translation) {
	if t.controlPlaneOnly() {
		t.replaces("config", "cluster.secretboxEncryptionSecret")
		t.replaces("config", "cluster.aescbcEncryptionSecret")
	}
}

type controllerManagerDocument struct {
	Header  header    `yaml:",inline"`
	Pod     podFields `yaml:",inline"`
	Enabled *bool     `yaml:"enabled"`
}

func (d *controllerManagerDocument) translate(t *translation) {
	if !t.controlPlaneOnly() {
		return
	}
	t.replaces("", "cluster.controllerManager")
	t.replaces("", "machine.controlPlane.controllerManager")
	t.require("image", d.Pod.Image != "" || isOff(d.Enabled))
	t.cluster.ControllerManagerConfig = &v1alpha1.ControllerManagerConfig{
		ContainerImage: d.Pod.Image, ExtraArgsConfig: d.Pod.ExtraArgs, EnvConfig: d.Pod.Env, ResourcesConfig: d.Pod.Resources,
	}
	ensure(&t.machine.MachineControlPlane).MachineControllerManager = &v1alpha1.MachineControllerManagerConfig{MachineControllerManagerDisabled: new(isOff(d.Enabled))}
}

type schedulerDocument struct {
	Header  header                `yaml:",inline"`
	Pod     podFields             `yaml:",inline"`
	Enabled *bool                 `yaml:"enabled"`
	Config  v1alpha1.Unstructured `yaml:"config"`
}

func (d *schedulerDocument) translate(t *translation) {
	if !t.controlPlaneOnly() {
		return
	}
	t.replaces("", "cluster.scheduler")
	t.replaces("", "machine.controlPlane.scheduler")
	t.require("image", d.Pod.Image != "" || isOff(d.Enabled))
	t.cluster.SchedulerConfig = &v1alpha1.SchedulerConfig{
		ContainerImage: d.Pod.Image, ExtraArgsConfig: d.Pod.ExtraArgs, EnvConfig: d.Pod.Env, ResourcesConfig: d.Pod.Resources, SchedulerConfig: d.Config,
	}
	ensure(&t.machine.MachineControlPlane).MachineScheduler = &v1alpha1.MachineSchedulerConfig{MachineSchedulerDisabled: new(isOff(d.Enabled))}
}

type proxyDocument struct {
	Header    header                    `yaml:",inline"`
	Enabled   *bool                     `yaml:"enabled"`
	Image     string                    `yaml:"image"`
	Mode      string                    `yaml:"mode"`
	Config    v1alpha1.Unstructured     `yaml:"config"`
	ExtraArgs v1alpha1.Args             `yaml:"extraArgs"`
	Resources *v1alpha1.ResourcesConfig `yaml:"resources"`
}

func (d *proxyDocument) translate(t *translation) {
	if t.controlPlaneOnly() {
		t.replaces("", "cluster.proxy")
		t.require("image", d.Image != "" || isOff(d.Enabled))
		t.cluster.ProxyConfig = &v1alpha1.ProxyConfig{Disabled: new(isOff(d.Enabled)), ContainerImage: d.Image, ModeConfig: d.Mode, ExtraArgsConfig: d.ExtraArgs}
	}
}

type coreDNSDocument struct {
	Header  header `yaml:",inline"`
	Enabled *bool  `yaml:"enabled"`
	Image   string `yaml:"image"`
}

func (d *coreDNSDocument) translate(t *translation) {
	if t.controlPlaneOnly() {
		t.replaces("", "cluster.coreDNS")
		t.cluster.CoreDNSConfig = &v1alpha1.CoreDNS{CoreDNSDisabled: new(isOff(d.Enabled)), CoreDNSImage: d.Image}
	}
}

type flannelDocument struct {
	Header          header                    `yaml:",inline"`
	BackendType     string                    `yaml:"backendType"`
	BackendPort     uint16                    `yaml:"backendPort"`
	BackendMTU      uint32                    `yaml:"backendMTU"`
	BackendConfig   v1alpha1.Unstructured     `yaml:"backendExtraConfig"`
	Resources       *v1alpha1.ResourcesConfig `yaml:"resources"`
	ExtraArgs       []string                  `yaml:"extraArgs"`
	NetworkPolicies bool                      `yaml:"kubeNetworkPoliciesEnabled"`
}

// PodTunnelPort is the UDP port of the built-in pod network.
const PodTunnelPort = 4789

func (d *flannelDocument) translate(t *translation) {
	if !t.controlPlaneOnly() {
		return
	}
	t.excludes("cluster.network")
	t.stands("", "cluster.network.cni")
	warn := func(field, format string, args ...any) {
		t.findings.Add(t.current.finding(false, field, format, args...))
	}
	switch d.BackendType {
	case "":
		t.refuse("backendType", "is required")
	case "vxlan":
	case "host-gw":
		warn("backendType", "has no effect: for plain routes, give the nodes the annotation thole.dev/plain-routes")
	case "wireguard", "ipsec":
		warn("backendType", "NOT IN FORCE: the built-in pod network uses VXLAN, which does not encrypt; turn on KubeSpan for that")
	default:
		warn("backendType", "has no effect: the built-in pod network always uses VXLAN")
	}
	if d.BackendPort != 0 && d.BackendPort != PodTunnelPort {
		warn("backendPort", "has no effect: the built-in pod network always uses port %d", PodTunnelPort)
	}
}

type apiAccessDocument struct {
	Header     header   `yaml:",inline"`
	Roles      []string `yaml:"allowedRoles"`
	Namespaces []string `yaml:"allowedKubernetesNamespaces"`
}

func (d *apiAccessDocument) translate(t *translation) {
	if t.controlPlaneOnly() {
		t.replaces("", "machine.features.kubernetesTalosAPIAccess")
		ensure(&t.machine.MachineFeatures).KubernetesTalosAPIAccessConfig = &v1alpha1.KubernetesTalosAPIAccessConfig{
			AccessEnabled: new(true), AccessAllowedRoles: d.Roles, AccessAllowedKubernetesNamespaces: d.Namespaces,
		}
	}
}
