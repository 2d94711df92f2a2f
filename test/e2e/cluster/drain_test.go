//go:build e2e

package cluster

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/test/e2e/harness"
)

const budgetedPod = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: guarded}
spec:
  selector: {matchLabels: {app: guarded}}
  template:
    metadata: {labels: {app: guarded}}
    spec:
      nodeSelector: {kubernetes.io/hostname: %s}
      terminationGracePeriodSeconds: 1
      containers: [{name: main, image: %s, command: [sleep, "3600"]}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: keep-guarded}
spec: {minAvailable: 1, selector: {matchLabels: {app: guarded}}}
`

// blockedShutdown shuts the worker down, with a drain that a budget blocks until it has been named.
func (s suite) blockedShutdown(t *testing.T) {
	objects := fmt.Sprintf(budgetedPod, s.workerName, release.ToolboxImage)
	s.Kubectl("apply", "-f", "-").With(objects).Run(t)
	s.Kubectl("wait", "--for=jsonpath={.status.currentHealthy}=1", "--timeout="+harness.Patience.String(), "pdb/keep-guarded").Run(t)

	var (
		shown string
		ended = make(chan error, 1)
	)
	go func() {
		var err error
		_, shown, err = s.Talosctl(s.worker, "shutdown", "--wait", "--timeout", harness.Patience.String()).Outputs()
		ended <- err
	}()

	const reason = `until \d{4}-\S+Z at the latest: pod default/guarded-0 is blocked by a PodDisruptionBudget \(.*keep-guarded`
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Regexp(t, reason, s.Talosctl(s.worker, "get", "waits").Run(t))
		report := s.Command("thole", "health", "--timeout=0").Fail(t)
		assert.Regexp(t, reason, report)
		assert.NotContains(t, report, "uncordon")
	})
	s.Kubectl("delete", "-f", "-").With(objects).Run(t)
	assert.NoError(t, <-ended)
	assert.Regexp(t, reason, shown)
}

// expectResetAdvice checks what health says of a worker that was reset.
func (s suite) expectResetAdvice(t *testing.T) {
	t.Helper()
	harness.Eventually(t, func(t *assert.CollectT) {
		for _, health := range []harness.Command{s.Command("thole", "health", "--timeout=0"), s.Talosctl(s.controlPlane, "health", "--wait-timeout=1s")} {
			report := health.Fail(t)
			assert.Contains(t, report, "next: kubectl delete node "+s.workerName)
			assert.NotRegexp(t, "start the machine|uncordon", report)
		}
	})
}
