//go:build e2e

// Package documents_test runs clusters whose configs have the documents of Talos 1.14.
package documents_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/testutil/testconfig"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

var document = testconfig.Document

// suite is a control plane and a worker, with the config that each has.
type suite struct {
	*harness.Cluster
	cp, worker string
	configs    map[string][]byte
}

func TestMoveToDocuments(t *testing.T) {
	c := harness.Create(t, localcluster.Options{Name: "documents", Workers: 1, NoConfig: true})
	s := suite{Cluster: c, cp: c.IPs[0], worker: c.IPs[1], configs: map[string][]byte{}}
	require.True(t, t.Run("the old form", s.start))
	require.True(t, t.Run("the move", s.move))
	t.Run("a new agent keeps the pod network", s.newAgent)
	if harness.Long {
		t.Run("a new encryption key", s.rotateEncryptionKey)
		t.Run("kube-proxy's config", s.proxyConfig)
		t.Run("anonymous callers", s.anonymous)
		t.Run("no CNI", s.noCNI)
	}
}

func (s suite) start(t *testing.T) {
	input, err := generate.NewInput("test", "https://"+s.cp+":6443", release.KubernetesVersion,
		generate.WithSecretsBundle(testconfig.Secrets(t)), generate.WithEndpointList([]string{s.cp}))
	require.NoError(t, err)
	talosconfig, err := input.Talosconfig()
	require.NoError(t, err)
	text, err := talosconfig.Bytes()
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(s.Talosconfig(), text, 0o600))

	for ip, typ := range map[string]machine.Type{s.cp: machine.TypeControlPlane, s.worker: machine.TypeWorker} {
		s.configs[ip] = testconfig.Text(t, typ, fmt.Sprintf(
			"machine: {kubelet: {extraConfig: %s}}\ncluster: {controlPlane: {endpoint: 'https://%s:6443'}, discovery: {enabled: false}}", fullDisk, s.cp))
		s.Talosctl(ip, "apply-config", "--insecure", "--file", "/dev/stdin").With(string(s.configs[ip])).Run(t)
	}
	harness.Eventually(t, func(t *assert.CollectT) { s.Talosctl(s.cp, "bootstrap").Run(t) })
	harness.Eventually(t, func(t *assert.CollectT) { s.Talosctl(s.cp, "kubeconfig", "--force", s.Kubeconfig()).Run(t) })
	s.Settled(t, s.cp)
	s.Settled(t, s.worker)
	s.ExpectPodNetwork(t, s.Nodes()[0].Name, s.Nodes()[1].Name)
	// The move must change no container, so all must have started. The calls above need no kube-proxy on the worker.
	for _, workload := range []string{"daemonset/kube-proxy", "deployment/coredns"} {
		s.Kubectl("-n", "kube-system", "rollout", "status", "--timeout", harness.Patience.String(), workload).Run(t)
	}
	t.Log(s.Kubectl("-n", "kube-system", "get", "pods").Run(t))
	s.Kubectl("create", "secret", "generic", "kept", "--from-literal=a=b").Run(t)
}

// fullDisk lets a kubelet work on a disk that is nearly full by percentage.
const fullDisk = "{imageGCHighThresholdPercent: 100, evictionHard: {nodefs.available: 0%, imagefs.available: 0%}}"

func (s suite) patched(t *testing.T, ip string, patches ...string) []byte {
	text := s.configs[ip]
	for _, patch := range patches {
		var err error
		text, err = config.Patch(text, []byte(patch))
		require.NoError(t, err)
	}
	return text
}

// apply gives a node its config with patches, and waits until the change has passed its trial.
func (s suite) apply(t *testing.T, ip string, patches ...string) {
	s.configs[ip] = s.patched(t, ip, patches...)
	s.Talosctl(ip, "apply-config", "--file", "/dev/stdin").With(string(s.configs[ip])).Run(t)
	s.Settled(t, ip)
	require.Empty(t, s.Talosctl(ip, "get", "diagnostics", "-o", "jsonpath={.spec.message}").Run(t))
}

func (s suite) expectSecret(t *testing.T) {
	assert.Equal(t, "Yg==", s.Kubectl("get", "secret", "kept", "-o", "jsonpath={.data.a}").Run(t))
}

func (s suite) move(t *testing.T) {
	for _, ip := range s.IPs {
		before := s.Containers(t, ip)
		s.apply(t, ip, string(testconfig.ToDocuments(t, s.configs[ip])),
			document("DiscoveryServiceConfig", "name: default, $patch: delete"), document("KubeletConfig", "config: %s", fullDisk))
		assert.Equal(t, before, s.Containers(t, ip))
	}
	s.expectSecret(t)
	assert.Equal(t, "flannel", s.Spec(t, s.worker, "clustercni", "cluster", ".name"))
	s.ExpectWeb(t, "client", "server.default.svc.cluster.local", "server")

	renamed := strings.Replace(string(s.configs[s.cp]), "key2", "key1", 1)
	assert.Contains(t, s.Talosctl(s.cp, "apply-config", "--file", "/dev/stdin").With(renamed).Fail(t), "KubeEtcdEncryptionConfig.config")
}

// A new agent does not know the CNI until it has asked the cluster.
func (s suite) newAgent(t *testing.T) {
	network := func(t require.TestingT) string {
		return s.OnNode(s.worker, "sh", "-c", "cat /sys/class/net/thole-vxlan/ifindex; ip route show dev thole-vxlan").Run(t)
	}
	before, agent := network(t), s.AgentPID(t, s.worker)
	require.Contains(t, before, "10.244.")
	require.True(t, s.Crash(s.worker, "agent"))
	harness.Eventually(t, func(collect *assert.CollectT) {
		assert.Equal(t, before, network(t))
		assert.NotEqual(collect, agent, s.AgentPID(collect, s.worker))
		assert.Equal(collect, "flannel", s.Spec(collect, s.worker, "clustercni", "cluster", ".name"))
	})
	s.Settled(t, s.worker)
	assert.Equal(t, before, network(t))
}

func (s suite) rotateEncryptionKey(t *testing.T) {
	current := fmt.Sprintf("{secretbox: {keys: [{name: key2, secret: %q}]}}", testconfig.Secrets(t).Secrets.SecretboxEncryptionSecret)
	next := fmt.Sprintf("{aesgcm: {keys: [{name: next, secret: %q}]}}", strings.Repeat("A", 43)+"=")
	use := func(providers string) {
		s.apply(t, s.cp, document("KubeEtcdEncryptionConfig", "$patch: delete"),
			document("KubeEtcdEncryptionConfig", "config: {resources: [{resources: [secrets], providers: [%s]}]}", providers))
		s.expectSecret(t)
	}
	use(next + ", " + current)
	s.Kubectl("replace", "-f", "-").With(s.Kubectl("get", "secrets", "--all-namespaces", "-o", "json").Run(t)).Run(t)
	use(next)
}

func (s suite) proxyConfig(t *testing.T) {
	s.apply(t, s.cp, document("KubeProxyConfig", "config: {metricsBindAddress: '0.0.0.0:10249'}"))
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, "nftables", s.Kubectl("exec", "client", "--", "timeout", "3", "wget", "-qO-", "http://"+s.worker+":10249/proxyMode").Run(t))
	})
	s.ExpectWeb(t, "client", "server.default.svc.cluster.local", "server")
}

func (s suite) anonymous(t *testing.T) {
	get := func(path string) harness.Command {
		// kubectl would ask for a password if it had no credentials, and the server ignores these.
		return harness.Program("kubectl", "--kubeconfig=/dev/null", "--server=https://"+s.cp+":6443", "--insecure-skip-tls-verify",
			"--username=a", "--password=b", "get", "--raw", path)
	}
	get("/readyz").Fail(t)
	s.apply(t, s.cp, document("KubeAuthenticationConfig", "configuration: {anonymous: {enabled: true, conditions: [{path: /readyz}]}}"))
	assert.Equal(t, "ok", get("/readyz").Run(t))
	get("/version").Fail(t)
}

func (s suite) noCNI(t *testing.T) {
	s.Talosctl(s.cp, "apply-config", "--file", "/dev/stdin").With(string(s.patched(t, s.cp, document("KubeFlannelCNIConfig", "$patch: delete")))).Run(t)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, "none", s.Spec(t, s.worker, "clustercni", "cluster", ".name"))
		assert.NotContains(t, s.OnNode(s.worker, "ls", "/sys/class/net").Run(t), "thole-vxlan")
	})
}
