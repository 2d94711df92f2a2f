package config_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

var document = testconfig.Document

func deleted(kind string) string { return document(kind, "$patch: delete") }

func modelOf(t *testing.T, text []byte) *config.Model {
	t.Helper()
	cfg, findings := config.Load(text)
	require.NoError(t, findings.Err())
	return cfg.Model
}

// asYAML leaves out where a value came from, and does not tell an empty map from a missing one.
func asYAML(t *testing.T, model *config.Model) string {
	text, err := yaml.Marshal(model)
	require.NoError(t, err)
	return regexp.MustCompile(`(?m)field: .*$`).ReplaceAllString(string(text), "")
}

func TestBothFormsGiveOneModel(t *testing.T) {
	const pod = "{apiVersion: v1, kind: Pod, metadata: {name: p}}"
	for old, documents := range map[string]string{
		"debug: false": "",
		"machine: {kubelet: {extraConfig: {maxPods: 5}, extraArgs: {v: '2'}, clusterDNS: [10.0.0.1], credentialProviderConfig: {a: b}}}": document("KubeletConfig",
			"config: {maxPods: 5}, extraArgs: {v: '2'}, clusterDNS: [10.0.0.1]") + document("KubeCredentialProviderConfig", "configuration: {a: b}"),
		"machine: {kubelet: {registerWithFQDN: true, nodeIP: {validSubnets: [10.0.0.0/8]}}, nodeLabels: {a: b}, nodeAnnotations: {c: d}, nodeTaints: {e: 'f:NoExecute'}}": document("KubeNodeConfig",
			"registerWithFQDN: true, nodeIP: {validSubnets: [10.0.0.0/8]}, labels: {a: b}, annotations: {c: d}, taints: {e: 'f:NoExecute'}"),
		"cluster: {allowSchedulingOnControlPlanes: true}": document("KubeNodeConfig", "taints: {node-role.kubernetes.io/control-plane: {$patch: delete}}"),
		"cluster: {network: {cni: {name: none}}}":         deleted("KubeFlannelCNIConfig"),
		"cluster: {network: {dnsDomain: x.y, podSubnets: [10.8.0.0/16]}, controllerManager: {extraArgs: {node-cidr-mask-size-ipv4: '26'}}}": document("KubeNetworkConfig",
			"dnsDomain: x.y, podSubnets: [10.8.0.0/16], nodeCIDRMaskSizeIPv4: 26, nodeCIDRMaskSizeIPv6: 80"),
		"machine: {features: {kubePrism: {enabled: false}}}": deleted("KubePrismConfig"),
		"cluster: {controlPlane: {localAPIServerPort: 6444}, apiServer: {certSANs: [a.b], env: {A: b}, resources: {limits: {cpu: 2}}}}": document("KubeAPIServerConfig",
			"apiPort: 6444, certExtraSANs: [a.b], env: {A: b}, resources: {limits: {cpu: 2}}"),
		"cluster: {apiServer: {auditPolicy: {rules: [{level: None}]}}}": document("KubeAuditPolicyConfig", "configuration: {rules: [{level: None}]}"),
		"cluster: {apiServer: {extraArgs: {service-account-issuer: ['https://a', 'https://b'], api-audiences: 'https://a'}}}": document("KubeServiceAccountConfig",
			"issuer: {issuerURL: 'https://a'}, accepted: {issuers: ['https://b']}"),
		"machine: {controlPlane: {controllerManager: {disabled: true}, scheduler: {disabled: true}}}\ncluster: {scheduler: {config: {parallelism: 2}}}": document("KubeControllerManagerConfig",
			"enabled: false") + document("KubeSchedulerConfig", "enabled: false, config: {parallelism: 2}"),
		"cluster: {proxy: {disabled: true, mode: ipvs}, coreDNS: {disabled: true, image: a/b:1}}": document("KubeProxyConfig", "enabled: false, mode: ipvs") +
			document("KubeCoreDNSConfig", "enabled: false, image: a/b:1"),
		"machine: {features: {kubernetesTalosAPIAccess: {enabled: true, allowedRoles: ['os:reader'], allowedKubernetesNamespaces: [a]}}}": document("KubeTalosAPIAccessConfig",
			"allowedRoles: ['os:reader'], allowedKubernetesNamespaces: [a]"),
		"machine: {pods: [" + pod + "]}\ncluster: {inlineManifests: [{name: a, contents: b}], extraManifests: ['https://a/b'], extraManifestHeaders: {A: b}}": document("KubeStaticPodConfig",
			"name: p, pod: "+pod) + document("KubeInlineManifestConfig", "name: a, manifest: b") + document("KubeExternalManifestConfig", "name: b, url: 'https://a/b', headers: {A: b}"),
		"cluster: {discovery: {enabled: false}}":                                 document("DiscoveryServiceConfig", "name: default, $patch: delete"),
		"cluster: {discovery: {registries: {service: {endpoint: 'https://a'}}}}": document("DiscoveryServiceConfig", "name: default, endpoint: 'grpc://a'"),
		"machine: {sysctls: {a.b: '1', c.d: '3'}, sysfs: {e.f: '4'}, kernel: {modules: [{name: a}, {name: b, parameters: [c=1]}]}}": "machine: {sysctls: {a.b: '1', c.d: '2'}, kernel: {modules: [{name: a}]}}\n" +
			document("SysctlConfig", "params: {c.d: '3'}") + document("SysfsConfig", "params: {e.f: '4'}") + document("KernelModuleConfig", "name: b, parameters: [c=1]"),
		"machine: {files: [{op: create, path: /etc/a/b, content: c, permissions: 0o644}], baseRuntimeSpecOverrides: {hostname: a}}": document("EtcFileConfig", "name: a/b, contents: c") +
			document("CRIBaseRuntimeSpecConfig", "overrides: {hostname: a}"),
	} {
		want := modelOf(t, testconfig.Text(t, machine.TypeControlPlane, old))
		got := modelOf(t, testconfig.Documents(t, machine.TypeControlPlane, documents))
		assert.Equal(t, asYAML(t, want), asYAML(t, got), old)
	}
}

func TestWhatTheDocumentsDoNotImply(t *testing.T) {
	worker := modelOf(t, testconfig.Documents(t, machine.TypeWorker))
	assert.Equal(t, config.ClusterCNI, worker.Network.CNI)

	// One new document does not turn the rest of an old config into the new form.
	old := testconfig.Text(t, machine.TypeWorker, "cluster: {network: {$patch: delete}}")
	assert.Equal(t, "flannel", modelOf(t, fmt.Append(old, document("SysctlConfig", "params: {a.b: '1'}"))).Network.CNI)

	bare := modelOf(t, testconfig.Documents(t, machine.TypeControlPlane, document("KubeNodeConfig", "labels: {$patch: delete}, taints: {$patch: delete}")))
	assert.True(t, bare.ControlPlane.Unlabelled)
	assert.True(t, bare.ControlPlane.AllowScheduling)
}

func TestFindingsNameTheDocument(t *testing.T) {
	for patch, want := range map[string]string{
		"machine: {kubelet: {clusterDNS: [10.0.0.1]}}":                            `^refused machine.kubelet \(line \d+\) and KubeletConfig \(line \d+\): a config has only one of the two`,
		"machine: {nodeTaints: {a: NoSchedule}}":                                  `^refused machine.nodeTaints .* and KubeNodeConfig`,
		"cluster: {network: {cni: {name: none}}}":                                 `refused cluster.network .* and KubeFlannelCNIConfig`,
		"cluster: {aescbcEncryptionSecret: AAAAAAAAAAAAAAAAAAAAAA==}":             `^refused cluster.aescbcEncryptionSecret .* and KubeEtcdEncryptionConfig`,
		document("KubeletConfig", "clusterDNS: [a]"):                              `^refused KubeletConfig.clusterDNS\[0\] \(line \d+\): "a" is not an IP address`,
		document("KubeletConfig", "config: {staticPodPath: /a}"):                  `^refused KubeletConfig.config.staticPodPath \(line`,
		document("KubeletConfig", "image: {$patch: delete}"):                      `^refused KubeletConfig.image \(line \d+\): is required`,
		document("KubeClusterConfig", "endpoint: 'http://a:1'"):                   `refused KubeClusterConfig.endpoint \(line`,
		document("KubeClusterConfig", "endpoint: {$patch: delete}"):               `^refused KubeClusterConfig.endpoint \(line \d+\): is required`,
		document("KubeNodeConfig", "labels: {'a b': c}"):                          `^refused KubeNodeConfig.labels.a b \(line`,
		document("KubeNetworkConfig", "podSubnets: [10.96.0.0/16]"):               `^refused KubeNetworkConfig.serviceSubnets\[0\] .* overlaps`,
		document("KubeAPIServerConfig", "extraArgs: {oidc-client-id: a}"):         `^refused KubeAPIServerConfig.extraArgs.oidc-client-id .* use KubeAuthenticationConfig`,
		document("KubeAuthorizerConfig", "name: rbac, $patch: delete"):            `^refused KubeAPIServerConfig \(line \d+\): implies no authorizer, .* type RBAC`,
		document("KubeAPIServerCAConfig", "issuingCA: {key: hunter2}"):            `^refused KubeAPIServerCAConfig.issuingCA \(line`,
		document("DiscoveryIdentityConfig", "clusterSecret: hunter2"):             `^refused DiscoveryIdentityConfig.clusterSecret \(line`,
		document("KubeServiceAccountConfig", "accepted: {publicKeys: [hunter2]}"): `^refused KubeServiceAccountConfig.accepted.publicKeys\[0\]`,
		document("KernelModuleConfig", "name: 'a b'"):                             `^refused KernelModuleConfig.name \(line`,
		document("KernelModuleConfig", "parameters: [a]"):                         `refused KernelModuleConfig.name \(line \d+\): is required`,
		document("EtcFileConfig", "name: ../a"):                                   `^refused EtcFileConfig.name .* must be a path below /etc`,
		document("EtcFileConfig", "name: kubernetes/a"):                           `^refused EtcFileConfig.name .* cannot write to /etc/kubernetes`,
		document("EtcFileConfig", "name: a, mode: 644"):                           `^refused EtcFileConfig.mode .* octal`,

		document("KubeNodeConfig", "labels: {$patch: delete}"):                                             `^warned KubeNodeConfig.labels .* lacks node-role`,
		document("KubeFlannelCNIConfig", "backendType: wireguard"):                                         `^warned KubeFlannelCNIConfig.backendType .* NOT IN FORCE`,
		document("KubeFlannelCNIConfig", "backendPort: 8472"):                                              `^warned KubeFlannelCNIConfig.backendPort .* no effect`,
		document("DiscoveryServiceConfig", "name: b, endpoint: 'https://b'"):                               `^warned DiscoveryServiceConfig .* one discovery service`,
		document("ContainerConfig", "name: a, image: b"):                                                   `^warned ContainerConfig .* left to the host`,
		document("VolumeConfig", "name: ETCD, trim: {enabled: true}"):                                      `^warned VolumeConfig .* left to the host`,
		document("ResolverConfig", "nameservers: [{address: 192.0.2.1, protocol: DoT, tlsServerName: a}]"): `^warned ResolverConfig.nameservers\[0\].tlsServerName .* NOT IN FORCE`,
		"machine: {sysctls: {a.b: '1'}}\n" + document("SysctlConfig", "params: {a.b: '2'}"):                `^warned machine.sysctls.a.b .* SysctlConfig takes its place`,
	} {
		_, findings := config.Load(testconfig.Documents(t, machine.TypeControlPlane, patch))
		rest, _ := findings.SplitGenerated()
		var lines []string
		for _, finding := range rest {
			lines = append(lines, map[bool]string{true: "refused ", false: "warned "}[finding.Refusal]+finding.String())
		}
		assert.Regexp(t, want, strings.Join(lines, "\n"), patch)
		assert.NotContains(t, strings.Join(lines, "\n"), "hunter2")
	}

	_, findings := config.Load(testconfig.Documents(t, machine.TypeWorker, document("KubeProxyConfig", "image: a")))
	assert.ErrorContains(t, findings.Err(), "only a control plane takes this document")
}

func TestAFindingHasTheLineOfItsOwnDocument(t *testing.T) {
	text := fmt.Append(testconfig.Text(t, machine.TypeWorker), document("KernelModuleConfig", "name: a"), document("KernelModuleConfig", "name: 'b c'"))
	_, findings := config.Load(text)
	require.Len(t, findings.Refusals(), 1)
	assert.Equal(t, strings.Count(string(text), "\n"), findings.Refusals()[0].Line)
}

func TestOldestTalos(t *testing.T) {
	for added, want := range map[string]int{
		"": 12,
		document("ResolverConfig", "nameservers: [{address: 192.0.2.1}]"): 12,
		document("EnvironmentConfig", "variables: {A: b}"):                13,
		document("SysctlConfig", "params: {a.b: '1'}"):                    14,
		document("FilesystemTrimConfig", "interval: 1h"):                  14,
		document("ResolverConfig", "hostDNS: {enabled: false}"):           14,
	} {
		cfg, findings := config.Load(fmt.Append(testconfig.Text(t, machine.TypeWorker), added))
		require.NoError(t, findings.Err())
		assert.Equal(t, want, cfg.OldestTalos(), added)
		assert.Equal(t, want > 12, strings.Contains(strings.Join(findings.Warnings(), "\n"), fmt.Sprintf("with talosctl 1.%d,", want-1)), added)
	}

	_, findings := config.Load(testconfig.Documents(t, machine.TypeControlPlane))
	rest, _ := findings.SplitGenerated()
	assert.Empty(t, rest)
}

func TestPatchOfADocument(t *testing.T) {
	const head = "apiVersion: v1alpha1\nkind: KubeletConfig\n"
	base := head + "clusterDNS: &dns [a]\nconfig: {list: *dns, <<: {merged: 1}, inner: {a: 1, b: 2}}\nextraArgs: {v: [a, b]}\n"
	for patch, want := range map[string]string{
		"clusterDNS: [b]":                              "{clusterDNS: [a, b], config: {list: [a], merged: 1, inner: {a: 1, b: 2}}, extraArgs: {v: [a, b]}}",
		"extraArgs: {v: [c]}\nconfig: {merged: 0}":     "{clusterDNS: [a], config: {list: [a], merged: 0, inner: {a: 1, b: 2}}, extraArgs: {v: [c]}}",
		"config: {inner: {a: {$patch: delete}, c: 3}}": "{clusterDNS: [a], config: {list: [a], merged: 1, inner: {b: 2, c: 3}}, extraArgs: {v: [a, b]}}",
	} {
		patched, err := config.Patch([]byte(base), []byte(head+patch))
		require.NoError(t, err)
		assert.YAMLEq(t, want, strings.TrimPrefix(string(patched), head), patch)
	}

	for _, patch := range []string{head + "image: {$patch: delete}", deleted("KubeNodeConfig"), document("KubeNodeConfig", "labels: {$patch: delete}")} {
		_, err := config.Patch([]byte(base), []byte(patch))
		assert.ErrorContains(t, err, "the config does not have what the patch deletes", patch)
	}

	servers := document("ResolverConfig", "nameservers: [{address: 192.0.2.1}, {address: 192.0.2.2}], hostDNS: {enabled: true}")
	patched, err := config.Patch([]byte(servers), []byte(document("ResolverConfig", "nameservers: [{address: 192.0.2.1, $patch: delete}]")))
	require.NoError(t, err)
	assert.YAMLEq(t, document("ResolverConfig", "nameservers: [{address: 192.0.2.2}], hostDNS: {enabled: true}"), string(patched))
}
