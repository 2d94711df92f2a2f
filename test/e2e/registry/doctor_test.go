//go:build e2e

package registry

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/doctor"
	"github.com/tholepin/thole/test/e2e/harness"
)

// squat has another program take the kubelet's port in the node.
func (s suite) squat(t *testing.T) (leave func()) {
	t.Helper()
	pid := s.OnNode(s.ip, "sh", "-c", "busybox httpd -f -p 10250 -h /tmp </dev/null >/dev/null 2>&1 & echo $!").Run(t)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, s.OnNode(s.ip, "busybox", "netstat", "-ltn").Run(t), ":10250")
	})
	return func() { s.OnNode(s.ip, "busybox", "kill", pid).Run(t) }
}

// doctor returns the messages of the findings on the node by ID, and whether it exits 0.
func (s suite) doctor(t *testing.T) (map[string]string, bool) {
	t.Helper()
	text, err := s.OnNode(s.ip, harness.Root("bin/thole"), "doctor", "-o", "json").Try()
	var report struct {
		OK       bool
		Findings doctor.Findings
	}
	require.NoError(t, json.Unmarshal([]byte(text), &report), err)
	assert.Equal(t, report.OK, err == nil, err)
	messages := map[string]string{}
	for _, finding := range report.Findings {
		messages[finding.ID] = finding.Message
	}
	return messages, report.OK
}

func (s suite) takenPort(t *testing.T) {
	const message = "port 10250/tcp is for the kubelet, and is taken by busybox"
	found, ok := s.doctor(t)
	assert.False(t, ok)
	assert.Contains(t, found["port-10250-tcp"], message)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, s.Spec(t, s.ip, "diagnostics", "doctor-port-10250-tcp", ".message"), message)
		assert.Contains(t, s.Talosctl(s.ip, "logs", "machined").Run(t), message)
	})
}

func (s suite) ownNode(t *testing.T) {
	assert.Empty(t, s.Talosctl(s.ip, "get", "diagnostics", "-o", "jsonpath={.spec.message}").Run(t))
	found, _ := s.doctor(t)
	for id, message := range found {
		assert.NotRegexp(t, `^(port|other|subnet|program)-`, id, message)
	}

	s.OnNode(s.ip, "iptables", "-P", "FORWARD", "DROP").Run(t)
	found, _ = s.doctor(t)
	assert.Contains(t, found[doctor.FirewallID], "forwarding from 10.244.0.0/16")
}
