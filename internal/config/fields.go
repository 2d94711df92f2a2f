package config

import "regexp"

// A treatment is what Thole does with a field that it does not simply apply.
type treatment struct {
	class class
	note  string
}

type class int

const (
	applied class = iota
	leftToHost
	notInForce
	notBuilt
)

func (t treatment) finding() (Finding, bool) {
	switch t.class {
	case leftToHost:
		return Finding{Message: "left to the host: " + t.note}, true
	case notInForce:
		return Finding{Message: "NOT IN FORCE: " + t.note}, true
	case notBuilt:
		return Finding{Message: "not applied: this version of Thole does not support it"}, true
	default:
		return Finding{}, false
	}
}

var listIndex = regexp.MustCompile(`\[\d+\]`)

func treatmentOf(path string) treatment { return treatments[listIndex.ReplaceAllString(path, "")] }

var treatments = func() map[string]treatment {
	all := map[string]treatment{}
	add := func(class class, note string, paths ...string) {
		for _, path := range paths {
			all[path] = treatment{class: class, note: note}
		}
	}

	add(leftToHost, "Thole installs no operating system", "machine.install", "ExtensionServiceConfig", "machine.features.imageCache")
	add(leftToHost, "Thole does not manage disks",
		"machine.disks", "machine.features.diskQuotaSupport", "VolumeConfig", "UserVolumeConfig", "RawVolumeConfig",
		"ExistingVolumeConfig", "ExternalVolumeConfig", "SwapVolumeConfig", "ZswapConfig")
	add(leftToHost, "Thole does not configure links, addresses or routes",
		"machine.network.interfaces", "LinkConfig", "LinkAliasConfig", "BondConfig", "BridgeConfig", "VLANConfig", "DummyLinkConfig",
		"WireguardConfig", "EthernetConfig", "DHCPv4Config", "DHCPv6Config", "VRFConfig", "RoutingRuleConfig", "BlackholeRouteConfig", "TCPProbeConfig")
	add(leftToHost, "Thole does not edit /etc/hosts", "machine.network.extraHostEntries", "StaticHostConfig")
	add(leftToHost, "pods use the host's DNS servers directly", "machine.features.hostDNS")
	add(leftToHost, "Thole does not set the clock", "machine.time", "TimeSyncConfig")
	add(leftToHost, "Thole does not manage devices or the kernel's log and memory",
		"machine.udev", "WatchdogTimerConfig", "PCIDriverRebindConfig", "OOMConfig", "KmsgLogConfig")

	add(notInForce, "Thole does not encrypt disks; encrypt them on the host", "machine.systemDiskEncryption",
		"VolumeConfig.encryption", "UserVolumeConfig.encryption", "RawVolumeConfig.encryption", "SwapVolumeConfig.encryption")
	add(notInForce, "Thole does not filter the host's traffic; use the host's firewall", "NetworkDefaultActionConfig", "NetworkRuleConfig")
	add(notInForce, "Thole does not verify image signatures", "ImageVerificationConfig")
	add(notInForce, "the built-in pod network does not enforce network policies; use a CNI that does",
		"cluster.network.cni.flannel.kubeNetworkPoliciesEnabled")

	add(notBuilt, "",
		"machine.files", "machine.env", "machine.sysctls", "machine.sysfs", "machine.kernel", "machine.registries", "machine.logging",
		"machine.seccompProfiles", "machine.baseRuntimeSpecOverrides", "machine.kubelet.credentialProviderConfig",
		"machine.network.nameservers", "machine.network.searchDomains", "machine.network.disableSearchDomain",
		"machine.network.kubespan", "machine.network.interfaces.vip", "machine.network.interfaces.vlans.vip",
		"machine.features.kubernetesTalosAPIAccess", "machine.features.nodeAddressSortAlgorithm",
		"cluster.discovery.enabled", "cluster.network.cni.urls", "cluster.network.cni.flannel.extraArgs", "cluster.extraManifests",
		"cluster.extraManifestHeaders", "cluster.externalCloudProvider.manifests",
		"RegistryMirrorConfig", "RegistryAuthConfig", "RegistryTLSConfig", "KubeSpanConfig", "KubeSpanEndpointsConfig",
		"EventSinkConfig", "TrustedRootsConfig", "EnvironmentConfig", "ResolverConfig", "Layer2VIPConfig", "HCloudVIPConfig", "SideroLinkConfig")
	return all
}()
