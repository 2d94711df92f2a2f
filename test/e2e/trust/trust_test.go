//go:build e2e

// Package trust tests that a worker, and an ordinary account on a host, get no
// more than docs/security.md says.
package trust

import (
	"crypto/x509"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

const credentialKey = "authentication.kubernetes.io/credential-id"

type suite struct {
	*harness.Cluster
	admin                        kubernetes.Interface
	controlPlane, worker         string
	controlPlaneName, workerName string
}

func TestTrust(t *testing.T) {
	c := harness.Create(t, localcluster.Options{
		Name: "trust", Workers: 1,
		Patches:             []string{`machine: {kubelet: {extraArgs: {rotate-server-certificates: "true"}}}`},
		ControlPlanePatches: []string{`cluster: {apiServer: {certSANs: [api.example.test]}}`},
	})
	s := suite{
		Cluster: c, admin: c.Client(t, harness.Patience),
		controlPlane: c.IPs[0], worker: c.IPs[1], controlPlaneName: c.Nodes()[0].Name, workerName: c.Nodes()[1].Name,
	}
	t.Run("serving certificates", s.servingCertificates)
	t.Run("clashing pod subnets", s.clashingSubnets)
	t.Run("deleted tables", s.deletedTables)
	t.Run("another server on the static pod port", s.anotherPodServer)
	t.Run("reset", s.reset)
}

func (s suite) shell(t require.TestingT, script string) string {
	return s.OnNode(s.worker, "sh", "-ec", script).Run(t)
}

// register makes a Node that has no kubelet.
func (s suite) register(t *testing.T, name string, spec corev1.NodeSpec, addresses ...corev1.NodeAddress) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec, Status: corev1.NodeStatus{Addresses: addresses}}
	_, err := s.admin.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
	require.NoError(t, err)
}

// requestCertificate asks for a serving certificate in a kubelet's name, with a client certificate that no real kubelet has.
func (s suite) requestCertificate(t *testing.T, node, host string) {
	config, err := clientcmd.BuildConfigFromFlags("", s.Kubeconfig())
	require.NoError(t, err)
	user, groups := "system:node:"+node, []string{"system:nodes"}
	config.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: groups, Extra: map[string][]string{credentialKey: {"X509SHA256=00"}}}
	client, err := kubernetes.NewForConfig(config)
	require.NoError(t, err)
	text, _, err := pki.NewCSR(pki.Request{CommonName: user, Organizations: groups, Hosts: []string{host}}, &x509.Certificate{})
	require.NoError(t, err)
	_, err = client.CertificatesV1().CertificateSigningRequests().Create(t.Context(), &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: host},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: text, SignerName: certificatesv1.KubeletServingSignerName,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageServerAuth},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
}

func (s suite) servingCertificates(t *testing.T) {
	harness.Eventually(t, func(t *assert.CollectT) {
		for _, name := range []string{s.controlPlaneName, s.workerName} {
			assert.Regexp(t, `kubelet-serving +system:node:`+name+` .* Approved,Issued`, s.Kubectl("get", "csr").Run(t))
		}
		record := s.Kubectl("-n", "kube-system", "get", "configmap", "thole-api-server-names-"+s.controlPlaneName,
			"-o", "jsonpath={.metadata.ownerReferences[0].name} {.data.names}").Run(t)
		assert.Regexp(t, `(?s)^`+s.controlPlaneName+` .*api\.example\.test`, record)
	})

	// This is the record of a second control plane, which is down.
	s.Kubectl("create", "-f", "-").With(`{"apiVersion": "v1", "kind": "ConfigMap", "data": {"names": "second.example.test"},
		"metadata": {"name": "thole-api-server-names-second", "namespace": "kube-system", "labels": {"thole.dev/api-server-names": ""}}}`).Run(t)
	refused := map[string]string{"api.example.test": "extra", "second.example.test": "extra", s.controlPlane: s.controlPlaneName}
	var addresses []corev1.NodeAddress
	for _, host := range []string{"api.example.test", "second.example.test", "extra.example.test"} {
		addresses = append(addresses, corev1.NodeAddress{Type: corev1.NodeInternalDNS, Address: host})
	}
	s.register(t, "extra", corev1.NodeSpec{}, addresses...)
	s.requestCertificate(t, "extra", "extra.example.test")
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, s.Kubectl("get", "csr", "extra.example.test").Run(t), "Approved")
	})
	for host, node := range refused {
		s.requestCertificate(t, node, host)
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Regexp(t, fmt.Sprintf(`request %s .* Node %s could impersonate the API server`, host, node), s.Talosctl(s.controlPlane, "get", "waits").Run(t))
		})
		assert.Contains(t, s.Kubectl("get", "csr", host).Run(t), "Pending")
		s.Kubectl("delete", "csr", host).Run(t)
	}
	s.Kubectl("delete", "node", "extra").Run(t)
}

func (s suite) clashingSubnets(t *testing.T) {
	s.WebPod(t, "server", s.workerName)
	s.WebPod(t, "client", s.controlPlaneName)
	server := s.Kubectl("get", "pod", "server", "-o", "jsonpath={.status.podIP}").Run(t)
	subnet := s.Kubectl("get", "node", s.workerName, "-o", "jsonpath={.spec.podCIDR}").Run(t)

	// Half of the worker's subnet would make the more specific route.
	half, unused := strings.Replace(subnet, "/24", "/25", 1), s.worker+"0"
	s.register(t, "younger", corev1.NodeSpec{PodCIDRs: []string{half}}, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: unused})
	diagnostics := s.Talosctl(s.controlPlane, "get", "diagnostics")
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, diagnostics.Run(t), fmt.Sprintf("Node younger: its pod subnet %s overlaps %s, which Node %s had first", half, subnet, s.workerName))
	})
	s.ExpectWeb(t, "client", server+":8080", "server")

	peers := s.OnNode(s.controlPlane, "nft", "list", "set", "inet", "thole-vxlan", "peers4")
	assert.Contains(t, peers.Run(t), unused)
	s.Kubectl("delete", "node", "younger").Run(t)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.NotContains(t, diagnostics.Run(t), "younger")
		assert.NotContains(t, peers.Run(t), unused, "VXLAN takes packets only from Nodes")
	})
}

func (s suite) deletedTables(t *testing.T) {
	const list = "nft list table inet thole-static-pods; nft list table inet thole-vxlan"
	before := s.shell(t, list)
	s.shell(t, "nft delete table inet thole-static-pods; nft delete table inet thole-vxlan")
	harness.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, before, s.shell(t, list)) })
}

// otherServer is run by an ordinary account. It takes the port as soon as that is free, and logs each request.
const otherServer = `
echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start
timeout 180 setpriv --reuid 65534 --regid 65534 --clear-groups sh -c '
	until busybox httpd -f -vv -p %s -h /tmp/empty 2>>/tmp/requests; do :; done' </dev/null >/dev/null 2>&1 &
echo $!`

func (s suite) anotherPodServer(t *testing.T) {
	address := strings.Trim(s.Spec(t, s.worker, "staticpodserverstatus", "static-pod-server-status", ".url"), "htp:/")
	s.shell(t, "mkdir -m 755 /tmp/empty; install -m 666 /dev/null /tmp/requests")
	pid := s.shell(t, fmt.Sprintf(otherServer, address))
	listener := "ss -Hltnp src " + address

	harness.Eventually(t, func(t *assert.CollectT) {
		if !strings.Contains(s.shell(t, listener), "busybox") {
			s.Crash(s.worker, "agent")
		}
		assert.Contains(t, s.shell(t, listener), "busybox")
	})
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, s.Talosctl(s.worker, "get", "waits").Run(t), address+": bind: address already in use")
		// On loopback, a connection stays in this state only if the answer is dropped.
		assert.Contains(t, s.shell(t, "ss -Htnp state syn-sent dst "+address), "kubelet")
	})
	assert.NotContains(t, s.shell(t, "cat /tmp/requests"), "url:")

	s.shell(t, "kill "+pid)
	s.Settled(t, s.worker)
	assert.Contains(t, s.shell(t, "busybox wget -O- http://"+address+" 2>&1 || true"), "401 Unauthorized")
}

func (s suite) reset(t *testing.T) {
	s.Talosctl(s.worker, "reset", "--graceful=false", "--reboot", "--wait", "--timeout", harness.Patience.String()).Run(t)
	assert.Empty(t, s.shell(t, "nft list tables"))
}
