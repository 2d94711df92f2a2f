package testconfig

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/release"
)

// Documents returns the config of Text in the form of Talos 1.14, with patches applied.
func Documents(t testing.TB, typ machine.Type, patches ...string) []byte {
	t.Helper()
	text, err := config.Patch(Text(t, typ), ToDocuments(t, Text(t, typ)))
	require.NoError(t, err)
	for _, patch := range patches {
		text, err = config.Patch(text, []byte(patch))
		require.NoError(t, err, patch)
	}
	return text
}

// Document returns a document of a kind, given its fields as the inside of a flow mapping.
func Document(kind, fields string, args ...any) string {
	return fmt.Sprintf("---\n{apiVersion: v1alpha1, kind: %s, %s}\n", kind, fmt.Sprintf(fields, args...))
}

// ToDocuments returns the patch that moves a generated config to the form of Talos 1.14.
func ToDocuments(t testing.TB, text []byte) []byte {
	t.Helper()
	cfg, findings := config.Load(text)
	require.NoError(t, findings.Err())
	model, main := cfg.Model, cfg.Provider.RawV1Alpha1()
	image := func(name string) string { return release.KubernetesImage(name, release.KubernetesVersion) }

	const gone = "{$patch: delete}"
	fromMachine := "kubelet: " + gone + ", features: {kubePrism: " + gone + "}"
	fromCluster := strings.Fields("id secret clusterName controlPlane network ca discovery")
	patch := Document("KubeClusterConfig", "clusterName: %q, endpoint: %q", model.Cluster.Name, model.Cluster.Endpoint.URL) +
		Document("DiscoveryIdentityConfig", "clusterID: %q, clusterSecret: %q", model.Cluster.ID, model.Cluster.Secret) +
		Document("DiscoveryServiceConfig", "name: default, endpoint: 'https://discovery.talos.dev/'") +
		Document("KubeletConfig", "image: %q, defaultRuntimeSeccompProfileEnabled: true", image("kubelet")) +
		Document("KubeNetworkConfig", "podSubnets: [10.244.0.0/16], serviceSubnets: [10.96.0.0/12]") +
		Document("KubePrismConfig", "port: 7445")

	if cp := model.ControlPlane; cp == nil {
		patch += Document("KubeAPIServerCAConfig", "acceptedCAs: [%q]", model.Cluster.CA.Crt)
	} else {
		fromMachine += ", nodeLabels: " + gone
		fromCluster = append(fromCluster, strings.Fields("aggregatorCA serviceAccount secretboxEncryptionSecret apiServer controllerManager scheduler proxy")...)
		const role = "node-role.kubernetes.io/control-plane"
		patch += Document("KubeAPIServerCAConfig", "issuingCA: {cert: %q, key: %q}", model.Cluster.CA.Crt, model.Cluster.CA.Key) +
			Document("KubeAggregatorCAConfig", "issuingCA: {cert: %q, key: %q}", cp.AggregatorCA.Crt, cp.AggregatorCA.Key) +
			Document("KubeServiceAccountConfig", "issuer: {privateKey: %q, issuerURL: %q}", cp.ServiceAccountKey.Key, model.Cluster.Endpoint.URL) +
			Document("KubeEtcdEncryptionConfig", "config: {resources: [{resources: [secrets], providers: [{secretbox: {keys: [{name: key2, secret: %q}]}}]}]}",
				main.ClusterConfig.ClusterSecretboxEncryptionSecret) +
			Document("KubeNodeConfig", "labels: {%s: '', node.kubernetes.io/exclude-from-external-load-balancers: ''}, taints: {%[1]s: NoSchedule}", role) +
			Document("KubeAPIServerConfig", "image: %q, certExtraSANs: [%s]", image("kube-apiserver"), strings.Join(model.Cluster.CertSANs, ", ")) +
			Document("KubeAdmissionControlConfig", "name: PodSecurity, configuration: %s", toJSON(t, cp.Admission[0].Configuration)) +
			Document("KubeAuthorizerConfig", "name: node, type: Node") + Document("KubeAuthorizerConfig", "name: rbac, type: RBAC") +
			Document("KubeControllerManagerConfig", "image: %q", image("kube-controller-manager")) +
			Document("KubeSchedulerConfig", "image: %q", image("kube-scheduler")) +
			Document("KubeProxyConfig", "image: %q", image("kube-proxy")) +
			Document("KubeFlannelCNIConfig", "backendType: vxlan")
	}
	return fmt.Appendf(nil, "machine: {%s}\ncluster: {%s: %s}\n%s", fromMachine, strings.Join(fromCluster, ": "+gone+", "), gone, patch)
}

func toJSON(t testing.TB, value config.Object) []byte {
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return text
}
