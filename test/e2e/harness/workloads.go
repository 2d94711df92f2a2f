//go:build e2e

package harness

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/release"
)

// WebPod runs a toolbox pod on a node, and waits until it is ready. The pod has
// the label app=<name>, logs "serving", and answers HTTP on port 8080 with
// "hello from <name>".
func (c *Cluster) WebPod(t *testing.T, name, nodeName string) {
	t.Helper()
	pod, err := json.Marshal(corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{NodeName: nodeName, TerminationGracePeriodSeconds: new(int64(1)), Containers: []corev1.Container{{
			Name: "web", Image: release.ToolboxImage,
			Command: []string{"sh", "-c", "echo hello from " + name + " >/tmp/index.html; echo serving; exec httpd -f -p 8080 -h /tmp"},
		}}},
	})
	require.NoError(t, err)
	// Kubernetes creates the default service account shortly after its namespace.
	Eventually(t, func(t *assert.CollectT) { c.Kubectl("apply", "-f", "-").With(string(pod)).Run(t) })
	c.Kubectl("wait", "--for=condition=Ready", "--timeout="+Patience.String(), "pod/"+name).Run(t)
}

// ExpectWeb waits until a pod gets the answer of a WebPod from an address.
func (c *Cluster) ExpectWeb(t *testing.T, fromPod, hostPort, toPod string) {
	t.Helper()
	Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, "hello from "+toPod, c.Kubectl("exec", fromPod, "--", "timeout", "3", "wget", "-qO-", "http://"+hostPort).Run(t))
	})
}

// ExpectPodNetwork checks that a pod on one node resolves and reaches a Service
// whose pod is on another. It leaves the pods "client" and "server", and the
// NodePort Service "server".
func (c *Cluster) ExpectPodNetwork(t *testing.T, clientNode, serverNode string) {
	t.Helper()
	c.WebPod(t, "server", serverNode)
	c.WebPod(t, "client", clientNode)
	c.Kubectl("expose", "pod", "server", "--type=NodePort", "--port=80", "--target-port=8080").Run(t)
	c.ExpectWeb(t, "client", "server.default.svc.cluster.local", "server")
}
