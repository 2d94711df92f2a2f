package config

import (
	"regexp"
	"strings"
)

// A treatment is what Thole does with a field, or a document, and all below it.
type treatment struct {
	class class
	note  string
}

type class int

const (
	applied class = iota + 1
	leftToHost
	notInForce
	noEffect
	refused
)

func (t treatment) finding() (Finding, bool) {
	switch t.class {
	case leftToHost:
		return Finding{Message: "left to the host: " + t.note}, true
	case notInForce:
		return Finding{Message: "NOT IN FORCE: " + t.note}, true
	case noEffect:
		return Finding{Message: "has no effect: " + t.note}, true
	case refused:
		return Finding{Refusal: true, Message: t.note}, true
	default:
		return Finding{}, false
	}
}

var listIndex = regexp.MustCompile(`\[\d+\]`)

func treatmentOf(path string) treatment { return treatments[listIndex.ReplaceAllString(path, "")] }

// treatments classifies every field and document, by path. docs/config-fields.md is
// generated from it.
var treatments = func() map[string]treatment {
	all := map[string]treatment{}
	add := func(class class, note string, paths ...string) {
		for _, path := range paths {
			if _, listed := all[path]; listed {
				panic("the config field " + path + " is listed twice")
			}
			all[path] = treatment{class: class, note: note}
		}
	}

	add(leftToHost, "Thole installs no operating system", "machine.install", "ExtensionServiceConfig", "machine.features.imageCache",
		"UnattendedInstallConfig", "ImageCacheConfig")
	add(leftToHost, "Thole runs containers only as pods; use a static pod, or a service of the host", "ContainerConfig")
	add(leftToHost, "Thole does not manage disks",
		"machine.disks", "machine.features.diskQuotaSupport", "VolumeConfig", "UserVolumeConfig", "RawVolumeConfig",
		"ExistingVolumeConfig", "ExternalVolumeConfig", "SwapVolumeConfig", "ZswapConfig", "FilesystemScrubConfig", "FilesystemTrimConfig",
		"LVMLogicalVolumeConfig", "LVMVolumeGroupConfig", "RAIDArrayConfig")
	add(leftToHost, "Thole does not configure links, addresses or routes, except for a virtual IP (vip)",
		"machine.network.interfaces", "LinkConfig", "LinkAliasConfig", "BondConfig", "BridgeConfig", "VLANConfig", "DummyLinkConfig",
		"WireguardConfig", "EthernetConfig", "DHCPv4Config", "DHCPv6Config", "VRFConfig", "RoutingRuleConfig", "BlackholeRouteConfig", "TCPProbeConfig",
		"HTTPProbeConfig", "BGPInstanceConfig", "VethConfig")
	add(leftToHost, "Thole does not edit /etc/hosts", "machine.network.extraHostEntries", "StaticHostConfig")
	add(leftToHost, "pods use the host's DNS servers directly", "machine.features.hostDNS", "ResolverConfig.hostDNS")
	add(leftToHost, "containerd and the kubelet run in the host's own namespaces", "SecurityProfileConfig")
	add(leftToHost, "Thole does not set the clock", "machine.time", "TimeSyncConfig")
	add(leftToHost, "Thole does not manage devices or the kernel's log and memory",
		"machine.udev", "UdevRulesConfig", "WatchdogTimerConfig", "PCIDriverRebindConfig", "OOMConfig", "KmsgLogConfig")

	add(notInForce, "Thole does not encrypt disks; encrypt them on the host", "machine.systemDiskEncryption",
		"VolumeConfig.encryption", "UserVolumeConfig.encryption", "RawVolumeConfig.encryption", "SwapVolumeConfig.encryption")
	add(notInForce, "Thole does not filter the host's traffic; use the host's firewall", "NetworkDefaultActionConfig", "NetworkRuleConfig")
	add(notInForce, "Thole does not verify image signatures", "ImageVerificationConfig")
	add(notInForce, "pods ask this name server without encryption", "ResolverConfig.nameservers.tlsServerName")

	add(leftToHost, "addresses keep the host's order, those of the default route's link first", "machine.features.nodeAddressSortAlgorithm")
	add(leftToHost, "Thole calls no cloud's API, so it cannot move this address", "HCloudVIPConfig",
		"machine.network.interfaces.vip.equinixMetal", "machine.network.interfaces.vip.hcloud",
		"machine.network.interfaces.vlans.vip.equinixMetal", "machine.network.interfaces.vlans.vip.hcloud")
	add(noEffect, "the agent runs the pod network, and no flannel", "cluster.network.cni.flannel.extraArgs",
		"KubeFlannelCNIConfig.extraArgs", "KubeFlannelCNIConfig.resources", "KubeFlannelCNIConfig.backendExtraConfig")
	add(noEffect, "the pod network takes its MTU from the node's link", "KubeFlannelCNIConfig.backendMTU")
	add(noEffect, "KubePrism's clients expect the name 127.0.0.1, which each API server's certificate has", "KubePrismConfig.tlsServerName")
	add(refused, "Thole cannot be managed through SideroLink; remove this document", "SideroLinkConfig")

	// Applied fields are listed one by one, so that a test fails when machinery gains a field.
	apply := func(parent, fields string) {
		for field := range strings.FieldsSeq(fields) {
			add(applied, "", parent+field)
		}
	}
	apply("", `version debug persist HostnameConfig ResolverConfig RegistryMirrorConfig RegistryAuthConfig RegistryTLSConfig
		TrustedRootsConfig EventSinkConfig EnvironmentConfig KubeSpanConfig KubeSpanEndpointsConfig Layer2VIPConfig`)
	for kind := range newKinds {
		apply("", kind)
	}
	apply("machine.", `type token ca acceptedCAs certSANs controlPlane.controllerManager.disabled controlPlane.scheduler.disabled pods
		files env sysctls sysfs kernel.modules registries.mirrors registries.config logging.destinations seccompProfiles
		baseRuntimeSpecOverrides nodeLabels nodeAnnotations nodeTaints`)
	apply("machine.kubelet.", `image clusterDNS extraArgs extraMounts extraConfig credentialProviderConfig defaultRuntimeSeccompProfileEnabled
		registerWithFQDN nodeIP.validSubnets skipNodeRegistration disableManifestsDirectory`)
	apply("machine.network.", "hostname nameservers searchDomains disableSearchDomain interfaces.vip.ip interfaces.vlans.vip.ip")
	apply("machine.network.kubespan.", `enabled advertiseKubernetesNetworks allowDownPeerBypass harvestExtraEndpoints mtu
		filters.endpoints filters.excludeAdvertisedNetworks`)
	apply("machine.features.", `kubePrism.enabled kubePrism.port kubernetesTalosAPIAccess.enabled kubernetesTalosAPIAccess.allowedRoles
		kubernetesTalosAPIAccess.allowedKubernetesNamespaces`)
	apply("cluster.", `id secret clusterName token controlPlane.endpoint controlPlane.localAPIServerPort aescbcEncryptionSecret
		secretboxEncryptionSecret ca acceptedCAs aggregatorCA serviceAccount coreDNS.disabled coreDNS.image externalCloudProvider.enabled
		externalCloudProvider.manifests extraManifests extraManifestHeaders inlineManifests adminKubeconfig.certLifetime
		allowSchedulingOnMasters allowSchedulingOnControlPlanes scheduler.config`)
	apply("cluster.network.", "cni.name cni.urls cni.flannel.kubeNetworkPoliciesEnabled dnsDomain podSubnets serviceSubnets")
	apply("cluster.apiServer.", "certSANs admissionControl auditPolicy authorizationConfig")
	for _, component := range []string{"apiServer", "controllerManager", "scheduler"} {
		apply("cluster."+component+".", "image extraArgs extraVolumes env resources.requests resources.limits")
	}
	apply("cluster.proxy.", "disabled image mode extraArgs")
	apply("cluster.etcd.", "image ca extraArgs subnet advertisedSubnets listenSubnets")
	apply("cluster.discovery.", "enabled registries.kubernetes.disabled registries.service.disabled registries.service.endpoint")
	add(applied, "always on", "machine.features.rbac", "machine.features.apidCheckExtKeyUsage")
	add(applied, "the node keeps the host's name", "machine.features.stableHostname")
	add(applied, "obsolete: Kubernetes has no pod security policies", "cluster.apiServer.disablePodSecurityPolicy")
	return all
}()
