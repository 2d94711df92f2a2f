//go:build e2e && long

// Package policies_test checks NetworkPolicies with real traffic, over IPv4 and IPv6.
package policies_test

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

const dualStack = `cluster: {network: {podSubnets: [10.244.0.0/16, "fd00:10:244::/56"], serviceSubnets: [10.96.0.0/12, "fd00:10:96::/112"]}}`

// suite has the pods db and near on the worker, and far and stranger on the control plane.
// stranger is in another namespace. Each serves on the ports 8080, named http, and 9090.
type suite struct {
	*harness.Cluster
	worker string
	// addresses has each pod's own, and then its Service's.
	addresses map[string][]string
}

func namespaceOf(pod string) string {
	if pod == "stranger" {
		return "other"
	}
	return "default"
}

func TestNetworkPolicies(t *testing.T) {
	c := harness.Create(t, localcluster.Options{Name: "policies", Workers: 1, NetworkPolicies: true, Patches: []string{dualStack}})
	s := suite{Cluster: c, worker: c.IPs[1], addresses: map[string][]string{}}
	c.Kubectl("create", "namespace", "other").Run(t)
	for name, node := range map[string]int{"db": 1, "near": 1, "far": 0, "stranger": 0} {
		s.start(t, name, node, "")
	}
	for _, name := range []string{"db", "near", "far", "stranger"} {
		s.await(t, name)
	}
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"ingress", s.ingress}, {"egress", s.egress}, {"a worker's rights", s.rights}, {"a new pod", s.newPod},
		{"without the agent", s.withoutAgent}, {"a power cut", s.powerCut}, {"off and on", s.offAndOn},
	} {
		require.True(t, t.Run(step.name, step.run))
	}
}

// start creates a pod, which runs a script before it serves, and its Service.
func (s suite) start(t *testing.T, name string, node int, script string) {
	objects := fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %[1]s, namespace: %[2]s, labels: {app: %[1]s}}, spec: {nodeName: %[3]s, terminationGracePeriodSeconds: 0,
  containers: [{name: web, image: %[4]q, ports: [{name: http, containerPort: 8080}], command: [sh, -c, %[5]q]}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: %[1]s, namespace: %[2]s}, spec: {ipFamilyPolicy: RequireDualStack, selector: {app: %[1]s}, ports: [{name: a, port: 8080}, {name: b, port: 9090}]}}`,
		name, namespaceOf(name), s.Nodes()[node].Name, release.ToolboxImage, script+"echo hello >/tmp/index.html; httpd -p 9090 -h /tmp; exec httpd -f -p 8080 -h /tmp")
	harness.Eventually(t, func(t *assert.CollectT) { s.Kubectl("apply", "-f", "-").With("---\n" + objects).Run(t) })
}

func (s suite) await(t *testing.T, name string) {
	s.Kubectl("-n", namespaceOf(name), "wait", "--for=condition=Ready", "--timeout="+harness.Patience.String(), "pod/"+name).Run(t)
	s.addresses[name] = strings.Fields(s.Kubectl("-n", namespaceOf(name), "get", "pod,service", name, "-o", "jsonpath={..podIPs[*].ip} {..clusterIPs[*]}").Run(t))
	require.Len(t, s.addresses[name], 4)
}

// reach returns the ports on which one pod reaches another at all of its addresses. A port that
// only some of them reach has a question mark.
func (s suite) reach(t require.TestingT, from, to string) (ports string) {
	var script string
	for _, port := range []string{"8080", "9090"} {
		for _, address := range s.addresses[to] {
			script += fmt.Sprintf("(timeout 2 wget -qO /dev/null http://%s && echo %s) & ", net.JoinHostPort(address, port), port)
		}
	}
	output := s.Kubectl("-n", namespaceOf(from), "exec", from, "--", "sh", "-c", script+"wait").Run(t)
	for _, port := range []string{"8080", "9090"} {
		if count := strings.Count(output, port); count == len(s.addresses[to]) {
			ports += " " + port
		} else if count > 0 {
			ports += " " + port + "?"
		}
	}
	return strings.TrimSpace(ports)
}

// expect waits until each pair "from>to" has its ports.
func (s suite) expect(t *testing.T, want map[string]string) {
	t.Helper()
	harness.Eventually(t, func(t *assert.CollectT) {
		var probes sync.WaitGroup
		for pair, ports := range want {
			from, to, _ := strings.Cut(pair, ">")
			probes.Go(func() { assert.Equal(t, ports, s.reach(t, from, to), pair) })
		}
		probes.Wait()
	})
}

func (s suite) setPolicy(t *testing.T, spec string) {
	s.Kubectl("apply", "-f", "-").With("---\n{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: test}, spec: " + spec + "}").Run(t)
}

const (
	both     = "8080 9090"
	forDB    = "{podSelector: {matchLabels: {app: db}}, "
	onlyNear = forDB + "ingress: [{from: [{podSelector: {matchLabels: {app: near}}}]}]}"
)

func (s suite) ingress(t *testing.T) {
	s.expect(t, map[string]string{"near>db": both, "far>db": both, "stranger>db": both})
	s.setPolicy(t, forDB+"policyTypes: [Ingress]}")
	s.expect(t, map[string]string{"near>db": "", "far>db": "", "db>db": both, "db>far": both, "far>near": both})
	assert.Equal(t, "hello", s.OnNode(s.worker, "busybox", "wget", "-qO-", "http://"+s.addresses["db"][0]+":8080").Run(t), "a kubelet's probe")

	s.setPolicy(t, forDB+"ingress: [{from: [{podSelector: {}}], ports: [{port: http}]}, {from: [{namespaceSelector: {matchLabels: {trusted: 'yes'}}}], ports: [{port: 9000, endPort: 9100}]}]}")
	s.expect(t, map[string]string{"near>db": "8080", "far>db": "8080", "stranger>db": ""})
	s.Kubectl("label", "namespace", "other", "trusted=yes").Run(t)
	s.expect(t, map[string]string{"stranger>db": "9090"})

	s.setPolicy(t, forDB+"ingress: [{from: [{podSelector: {matchLabels: {client: 'yes'}}}]}]}")
	s.Kubectl("label", "pod", "far", "client=yes").Run(t)
	s.expect(t, map[string]string{"near>db": "", "far>db": both})
	s.Kubectl("label", "pod", "far", "client-").Run(t)
	s.expect(t, map[string]string{"far>db": ""})
}

func (s suite) egress(t *testing.T) {
	s.setPolicy(t, forDB+"policyTypes: [Egress], egress: [{to: [{podSelector: {}}], ports: [{port: http}]}]}")
	s.expect(t, map[string]string{"db>near": "8080", "db>far": "8080", "db>stranger": "", "stranger>db": both})
	far := s.addresses["far"]
	s.setPolicy(t, forDB+fmt.Sprintf(`policyTypes: [Egress], egress: [{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [%s/32]}}, {ipBlock: {cidr: "::/0", except: ["%s/128"]}}]}]}`, far[0], far[1]))
	s.expect(t, map[string]string{"db>near": both, "db>far": "", "db>stranger": both})
}

func (s suite) rights(t *testing.T) {
	asWorker := []string{"--as", "system:node:" + s.Nodes()[1].Name, "--as-group", "system:nodes"}
	assert.Contains(t, s.Kubectl(append(asWorker, "get", "pod", "far")...).Fail(t), "Forbidden")
	published := s.Kubectl(append(asWorker, "-n", "thole-network-policies", "get", "configmaps", "-o", "yaml")...).Run(t)
	assert.Contains(t, published, s.addresses["far"][0])
	assert.NotContains(t, published, release.ToolboxImage)
}

// calling is a script that calls an address from its first instant, and logs the result of each of its attempts.
func calling(address string) string {
	return "for i in 1 2 3; do timeout 1 wget -qO- http://" + address + ":8080 || echo closed; done; "
}

func (s suite) logOf(t *testing.T, pod string) (log string) {
	harness.Eventually(t, func(t *assert.CollectT) {
		log = s.Kubectl("logs", pod).Run(t)
		assert.Equal(t, 3, strings.Count(log, "closed")+strings.Count(log, "hello"))
	})
	return log
}

func (s suite) newPod(t *testing.T) {
	s.setPolicy(t, "{podSelector: {matchLabels: {app: fenced}}, policyTypes: [Egress]}")
	s.start(t, "fenced", 1, calling(s.addresses["far"][0]))
	s.start(t, "free", 1, calling(s.addresses["far"][0]))
	assert.NotContains(t, s.logOf(t, "fenced"), "hello")
	log := s.logOf(t, "free")
	t.Logf("the first calls of a pod with no policy: %q", log)
	assert.Contains(t, log, "hello")
}

func (s suite) withoutAgent(t *testing.T) {
	s.setPolicy(t, onlyNear)
	want := map[string]string{"near>db": both, "far>db": ""}
	s.expect(t, want)
	s.OnNode(s.worker, "nft", "delete", "table", "inet", "thole-policies").Run(t)
	s.expect(t, want)

	require.True(t, s.Signal(s.worker, "agent", syscall.SIGSTOP))
	s.start(t, "late", 1, calling(s.addresses["far"][0]))
	assert.NotContains(t, s.logOf(t, "late"), "hello")
	s.expect(t, want)
	require.True(t, s.Crash(s.worker, "agent"))
	s.await(t, "late")
	s.expect(t, map[string]string{"late>far": both, "late>db": "", "near>db": both})
}

// powerCut loses the table, and the record of which pod has which address.
func (s suite) powerCut(t *testing.T) {
	s.setPolicy(t, "{podSelector: {matchLabels: {app: fenced}}, policyTypes: [Egress]}")
	s.expect(t, map[string]string{"fenced>far": ""})
	s.CutPower(t, s.worker)
	s.RestorePower(t, s.worker)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, "1 1 1", s.Kubectl("get", "pod", "fenced", "db", "near", "-o", "jsonpath={..restartCount}").Run(t))
	})
	assert.NotContains(t, s.logOf(t, "fenced"), "hello")
	s.await(t, "db")
	s.expect(t, map[string]string{"near>db": both, "far>db": both})
}

func (s suite) offAndOn(t *testing.T) {
	s.setPolicy(t, onlyNear)
	s.Patch(t, s.IPs[0], "cluster: {inlineManifests: [{name: thole-network-policies, $patch: delete}]}")
	s.expect(t, map[string]string{"far>db": both, "fenced>far": both})
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, s.Spec(t, s.IPs[0], "diagnostics", "network-policies-off", ".message"), "such as default/test")
		assert.NotContains(t, s.Kubectl("get", "namespaces,clusterroles,clusterrolebindings", "-o", "name").Run(t), "network-polic")
	})
	assert.Contains(t, s.Command("thole", "health").Run(t), "NetworkPolicies are not enforced")

	s.Kubectl("-n", "kube-system", "create", "configmap", "thole-network-policies", "--from-literal", "enforce=false").Run(t)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Empty(t, s.Talosctl(s.IPs[0], "get", "diagnostics", "-o", "jsonpath={.spec}").Run(t))
	})
	s.expect(t, map[string]string{"far>db": both})
	s.Kubectl("-n", "kube-system", "delete", "configmap", "thole-network-policies").Run(t)

	s.Command("talosctl-1.13", "--nodes", s.IPs[0], "patch", "mc", "--patch", "cluster: {network: {cni: {name: flannel, flannel: {kubeNetworkPoliciesEnabled: true}}}}").Run(t)
	s.expect(t, map[string]string{"near>db": both, "far>db": ""})
	s.Settled(t, s.IPs[0])
	s.Settled(t, s.worker)
}
