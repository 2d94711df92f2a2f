//go:build e2e

package cluster

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/test/e2e/harness"
)

// cpuPolicy changes a setting with which the kubelet refuses its old checkpoint, and changes it back.
func (s suite) cpuPolicy(t *testing.T) {
	for _, policy := range []string{"static", "none"} {
		s.Patch(t, s.worker, "machine: {kubelet: {extraConfig: {cpuManagerPolicy: "+policy+", kubeReserved: {cpu: 500m}}}}")
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Contains(t, s.OnNode(s.worker, "cat", "/var/lib/kubelet/cpu_manager_state").Run(t), `"policyName":"`+policy+`"`)
		})
		s.Settled(t, s.worker)
	}
	assert.NotContains(t, s.Talosctl(s.worker, "service", "kubelet").Run(t), "Starting again")
}

// movedAPIServer takes the API server off loopback, and the endpoint away from the tokens' issuer.
func (s suite) movedAPIServer(t *testing.T) {
	token, server := s.Kubectl("create", "token", "default").Run(t), "https://"+s.controlPlane+":6443"
	s.Patch(t, s.controlPlane, fmt.Sprintf(`cluster: {controlPlane: {endpoint: "https://localhost:6443"},
  apiServer: {extraArgs: {bind-address: %s, service-account-issuer: %q}}}`, s.controlPlane, server))
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, s.Kubectl("-n", "kube-system", "get", "pod", "kube-apiserver-"+s.controlPlaneName, "-o", "yaml").Run(t), "--bind-address="+s.controlPlane)
	})
	s.Settled(t, s.controlPlane)

	assert.Contains(t, s.Kubectl("--kubeconfig", "/dev/null", "--server", server, "--insecure-skip-tls-verify", "--token", token, "auth", "whoami").Run(t), "system:serviceaccount:default:default")
	s.ExpectLeadersAtWork(t, "moved")
}
