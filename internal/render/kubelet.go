package render

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmd "k8s.io/client-go/tools/clientcmd/api/v1"
	kubeletv1 "k8s.io/kubelet/config/v1"
	kubelet "k8s.io/kubelet/config/v1beta1"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/pki"
)

const (
	kubeletConfigFile   = paths.KubeletConfig + "/kubelet.yaml"
	kubeletKubeconfig   = paths.KubeletConfig + "/kubeconfig"
	bootstrapKubeconfig = paths.KubeletConfig + "/bootstrap-kubeconfig"
	credentialProviders = paths.KubeletConfig + "/credential-providers.yaml"
	podResolvConf       = paths.KubeletConfig + "/resolv.conf"
)

// KubeletConfig returns the kubelet's spec.
func (n Node) KubeletConfig(staticPodURL string) k8s.KubeletConfigSpec {
	dns := n.Kubelet.ClusterDNS
	if len(dns) == 0 {
		dns = n.dnsIPs()
	}
	return k8s.KubeletConfigSpec{
		Image:                         n.Kubelet.Image,
		ClusterDNS:                    texts(dns),
		ClusterDomain:                 n.Network.DNSDomain,
		ExtraArgs:                     specArgs(n.Kubelet.ExtraArgs),
		ExtraConfig:                   n.Kubelet.ExtraConfig,
		CloudProviderExternal:         n.Cluster.ExternalCloudProvider,
		DefaultRuntimeSeccompEnabled:  n.Kubelet.SeccompDefault,
		SkipNodeRegistration:          n.Kubelet.SkipRegistration,
		StaticPodListURL:              staticPodURL,
		DisableManifestsDirectory:     n.Kubelet.NoManifestsFolder,
		CredentialProviderConfig:      n.Kubelet.CredentialProvider,
		AllowSchedulingOnControlPlane: n.ControlPlane != nil && n.ControlPlane.AllowScheduling,
	}
}

// KubeletFacts is what the kubelet needs that its spec has no field for.
type KubeletFacts struct {
	Host           Host
	Name           string
	NodeIPs        []string
	ControlPlane   bool
	Taints         []corev1.Taint
	Server         string
	CAs            []byte
	BootstrapToken string
	StaticPodToken string
	ResolvConf     []byte
	Env            []string
}

// KubeletFacts returns the facts, given the static pod server's token.
func (n Node) KubeletFacts(staticPodToken string) KubeletFacts {
	facts := KubeletFacts{
		Host:           n.Host,
		Name:           n.Name(),
		NodeIPs:        texts(n.NodeIPs()),
		ControlPlane:   n.ControlPlane != nil,
		Server:         n.APIServer(),
		CAs:            pki.Bundle(n.Cluster.AcceptedCAs),
		BootstrapToken: n.Cluster.Token,
		StaticPodToken: staticPodToken,
		ResolvConf:     n.resolvConf(),
		Env:            n.ServiceEnv(),
	}
	// A worker may taint its Node only as it registers. A control plane may at any
	// time, so its taints need not restart the kubelet.
	if !facts.ControlPlane {
		facts.Taints = n.NodeMetadata().Taints
	}
	return facts
}

// resolvConf returns the resolv.conf that the kubelet gives to pods. CoreDNS forwards to its servers.
func (n Node) resolvConf() []byte {
	servers, search := n.Resolver.Nameservers, n.Resolver.SearchDomains
	if len(servers) == 0 {
		servers = n.Host.Nameservers
	}
	if len(search) == 0 && !n.Resolver.NoHostSearch {
		search = n.Host.SearchDomains
	}
	if len(servers) == 0 {
		// CoreDNS does not start without a server. Queries to the node's own address fail at once.
		servers = n.NodeIPs()
	}
	var text []byte
	for _, server := range servers[:min(len(servers), 3)] {
		text = append(text, "nameserver "+server.String()+"\n"...)
	}
	if len(search) > 0 {
		text = append(text, "search "+strings.Join(search, " ")+"\n"...)
	}
	return text
}

// StaticPodDir returns the folder that the kubelet reads pods from.
func StaticPodDir(noManifestsFolder bool) string {
	if noManifestsFolder {
		return paths.KubeletConfig + "/pods"
	}
	return paths.KubeletManifests
}

var kubeletFlags = flagPolicy{
	field: "machine.kubelet.extraArgs",
	denied: deny(map[string][]string{
		"use machine.kubelet.extraConfig":     {"config"},
		"use a HostnameConfig document":       {"hostname-override"},
		issuedCredentials:                     {"cert-dir", "kubeconfig", "bootstrap-kubeconfig"},
		"the kubelet uses Thole's containerd": {"container-runtime", "container-runtime-endpoint"},
		"use machine.pods":                    {"manifest-url", "manifest-url-header", "pod-manifest-path"},
	}),
}

// Kubelet renders the kubelet.
func Kubelet(spec k8s.KubeletConfigSpec, facts KubeletFacts) (k8s.KubeletSpecSpec, Service, config.Findings) {
	var findings config.Findings
	defaults := map[string]string{"config": kubeletConfigFile, "cert-dir": paths.KubeletPKI, "hostname-override": facts.Name}
	if len(facts.NodeIPs) > 0 {
		defaults["node-ip"] = strings.Join(facts.NodeIPs, ",")
	}
	if spec.CloudProviderExternal {
		defaults["cloud-provider"] = "external"
	}

	settings := kubeletSettings(spec, facts, &findings)
	files := hostspec.FileSet{Files: []hostspec.File{
		{Path: kubeletConfigFile, Content: toYAML(settings)},
		{Path: paths.KubeletCA, Content: facts.CAs, Secret: true},
		{Path: podResolvConf, Content: facts.ResolvConf},
	}}
	if !spec.SkipNodeRegistration {
		defaults["kubeconfig"], defaults["bootstrap-kubeconfig"] = kubeletKubeconfig, bootstrapKubeconfig
		files.Files = append(files.Files,
			hostspec.File{Path: kubeletKubeconfig, Content: fileKubeconfig("kubelet", facts.Server, paths.KubeletCA, paths.KubeletClientCert)},
			hostspec.File{Path: bootstrapKubeconfig, Secret: true, Content: Kubeconfig("local", "bootstrap",
				clientcmd.Cluster{Server: facts.Server, CertificateAuthority: paths.KubeletCA}, clientcmd.AuthInfo{Token: facts.BootstrapToken})})
	}

	if len(spec.CredentialProviderConfig) > 0 {
		var providers kubeletv1.CredentialProviderConfig
		if err := Decode(spec.CredentialProviderConfig, &providers); err != nil {
			findings.Refuse("machine.kubelet.credentialProviderConfig", "%v", err)
		}
		defaults["image-credential-provider-bin-dir"], defaults["image-credential-provider-config"] = paths.CredentialProviders, credentialProviders
		files.Files = append(files.Files, hostspec.File{Path: credentialProviders, Content: toYAML(providers)})
	}

	args := kubeletFlags.merge(defaults, plainArgs(spec.ExtraArgs), &findings)
	checkKubeletListeners(args, settings, facts.Host, &findings)
	checkProviderID(args, settings, facts.Host, &findings)
	return k8s.KubeletSpecSpec{Image: spec.Image, Args: args, ExpectedNodename: facts.Name, Config: ToObject(settings)},
		Service{Image: spec.Image, Args: args, Env: facts.Env, Files: files}, findings
}

// kubeletSetting returns the value that counts, of a flag and its key in the kubelet's file, and the field that gives it.
func kubeletSetting(flags []string, flag, key, inFile string) (field, value string) {
	if value := FlagValue(flags, flag); value != "" {
		return kubeletFlags.field + "." + flag, value
	}
	return "machine.kubelet.extraConfig." + key, inFile
}

// checkProviderID refuses a provider ID with which Cluster API could not find the Node of a pool's host.
func checkProviderID(flags []string, settings kubelet.KubeletConfiguration, host Host, findings *config.Findings) {
	field, id := kubeletSetting(flags, "provider-id", "providerID", settings.ProviderID)
	if host.ProviderID != "" && id != host.ProviderID {
		findings.Refuse(field, "this host is in a Cluster API pool, which knows it as %s; leave this out", host.ProviderID)
	}
}

// checkKubeletListeners refuses listen addresses and ports at which the kubelet's clients could not reach it.
func checkKubeletListeners(flags []string, settings kubelet.KubeletConfiguration, host Host, findings *config.Findings) {
	healthPort := *cmp.Or(settings.HealthzPort, new(int32(kubeletHealthPort)))
	if field, port := kubeletSetting(flags, "healthz-port", "healthzPort", strconv.Itoa(int(healthPort))); portOr(port, 0) == 0 {
		findings.Refuse(field, "the kubelet's health is checked on this port; give one from 1 to 65535")
	}

	field, address := kubeletSetting(flags, "address", "address", settings.Address)
	bound, single := singleAddress(address)
	nodeIPs := splitList(FlagValue(flags, "node-ip"))
	// An address that this host lacks is not refused: the config may be previewed for another host.
	known := bound.IsLoopback() || slices.Contains(host.Addresses, bound)
	if single && known && FlagValue(flags, "kubeconfig") != "" && !slices.Contains(nodeIPs, bound.String()) {
		findings.Refuse(field, "the API server dials the kubelet at the Node's address, and not at %s; choose that address with machine.kubelet.nodeIP.validSubnets", bound)
	}
}

// staticPodPollInterval can be short, because the agent's static pod server answers a
// request only when the list of pods changes (long polling).
const staticPodPollInterval = 100 * time.Millisecond

// fixedKubeletSettings are refused in extraConfig besides those that Talos refuses.
var fixedKubeletSettings = []string{"staticPodURL", "staticPodURLHeader", "containerRuntimeEndpoint", "cgroupDriver"}

func kubeletSettings(spec k8s.KubeletConfigSpec, facts KubeletFacts, findings *config.Findings) kubelet.KubeletConfiguration {
	registered := !spec.SkipNodeRegistration
	settings := kubelet.KubeletConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: kubelet.SchemeGroupVersion.String(), Kind: "KubeletConfiguration"},
		Address:  "0.0.0.0",
		Port:     constants.KubeletPort,
		Authentication: kubelet.KubeletAuthentication{
			X509:      kubelet.KubeletX509Authentication{ClientCAFile: paths.KubeletCA},
			Webhook:   kubelet.KubeletWebhookAuthentication{Enabled: &registered},
			Anonymous: kubelet.KubeletAnonymousAuthentication{Enabled: new(false)},
		},
		Authorization:                  kubelet.KubeletAuthorization{Mode: kubelet.KubeletAuthorizationModeWebhook},
		RotateCertificates:             registered,
		TLSMinVersion:                  "VersionTLS13",
		ProtectKernelDefaults:          true,
		SeccompDefault:                 &spec.DefaultRuntimeSeccompEnabled,
		ContainerRuntimeEndpoint:       "unix://" + paths.ContainerdSocket,
		CgroupDriver:                   "cgroupfs",
		StaticPodPath:                  StaticPodDir(spec.DisableManifestsDirectory),
		StaticPodURL:                   spec.StaticPodListURL,
		StaticPodURLHeader:             map[string][]string{"Authorization": {"Bearer " + facts.StaticPodToken}},
		HTTPCheckFrequency:             metav1.Duration{Duration: staticPodPollInterval},
		ProviderID:                     facts.Host.ProviderID,
		ClusterDomain:                  spec.ClusterDomain,
		ClusterDNS:                     slices.Clone(spec.ClusterDNS),
		ResolverConfig:                 new(podResolvConf),
		OOMScoreAdj:                    new(int32(-450)),
		SerializeImagePulls:            new(false),
		FailSwapOn:                     new(false),
		SystemReserved:                 map[string]string{"cpu": "50m", "memory": "384Mi", "pid": "100", "ephemeral-storage": "256Mi"},
		StreamingConnectionIdleTimeout: metav1.Duration{Duration: 5 * time.Minute},
	}
	settings.Logging.Format = "json"
	if !registered {
		settings.Authorization.Mode = kubelet.KubeletAuthorizationModeAlwaysAllow
	}
	if facts.ControlPlane {
		settings.SystemReserved["memory"] = "512Mi"
	}
	if facts.Host.Systemd {
		// A graceful shutdown needs logind.
		settings.CgroupDriver = "systemd"
		settings.ShutdownGracePeriod.Duration, settings.ShutdownGracePeriodCriticalPods.Duration = 30*time.Second, 10*time.Second
	}
	if !facts.Host.CgroupV2 && profile(spec.Image).FailCgroupV1 {
		settings.FailCgroupV1 = new(false)
	}
	if !facts.Host.CanLowerOOMScore {
		settings.OOMScoreAdj = new(int32(0))
	}

	for _, key := range slices.Sorted(maps.Keys(spec.ExtraConfig)) {
		field := "machine.kubelet.extraConfig." + key
		if slices.Contains(fixedKubeletSettings, key) {
			findings.Refuse(field, "is set by Thole to suit the host")
		} else if err := Decode(config.Object{key: spec.ExtraConfig[key]}, &settings); err != nil {
			findings.Refuse(field, "%v", err)
		}
	}
	checkKubeletSettings(settings, findings)
	if len(settings.ShutdownGracePeriodByPodPriority) > 0 {
		// The kubelet takes one way of giving the periods or the other.
		settings.ShutdownGracePeriod, settings.ShutdownGracePeriodCriticalPods = metav1.Duration{}, metav1.Duration{}
	}

	taints := facts.Taints
	if facts.ControlPlane && !spec.AllowSchedulingOnControlPlane {
		taints = []corev1.Taint{controlPlaneTaint}
	}
	for _, taint := range taints {
		if !slices.ContainsFunc(settings.RegisterWithTaints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) }) {
			settings.RegisterWithTaints = append(settings.RegisterWithTaints, taint)
		}
	}
	return settings
}
