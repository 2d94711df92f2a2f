//go:build e2e && long

package apply_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	talosconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/test/e2e/harness"
)

func (s *suite) running(t *testing.T, host int) string {
	return s.Spec(t, s.IPs[host], "tholereleases", "agent", ".running")
}

func (s *suite) upgradeThole(t *testing.T) {
	const broken = "v98.0.0"
	s.Load(t, harness.NextRelease(t), harness.BrokenRelease(t, broken, "exit 3"))
	s.ExpectPodNetwork(t, s.name(0), s.name(3))
	installed, containers := s.running(t, 0), s.Containers(t, s.IPs[3])

	s.tholeVersion = broken
	assert.Contains(t, s.plan(t, 2), "Thole would go from "+installed+" to "+broken)
	output := s.thole(t, "apply", "--yes").Fail(t)
	assert.Contains(t, output, "Thole "+broken+" did not pass its trial, and "+installed+" has returned")
	assert.NotContains(t, output, s.IPs[1]+"): upgrade Thole")

	s.tholeVersion = harness.NextVersion
	s.killAt(t, "waiting for the trial of Thole", func() {}, "apply", "--yes")
	s.apply(t)
	for host := range 4 {
		assert.Equal(t, harness.NextVersion, s.running(t, host))
	}
	assert.Equal(t, containers, s.Containers(t, s.IPs[3]))
}

func (s *suite) scopedKubeconfig(t *testing.T) {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	flags := []string{"kubeconfig", "--user", "guest", "--group", "readers", "--lifetime", "1h", "--output", path, "--role"}
	assert.Contains(t, s.thole(t, append(flags, "veiw")...).Fail(t), `"veiw" not found`)
	s.thole(t, append(flags, "view")...).Run(t)
	assert.Contains(t, s.Kubectl("--kubeconfig", path, "get", "pods").Run(t), "server")
	assert.Contains(t, s.Kubectl("--kubeconfig", path, "get", "secret", "kept").Fail(t), `User "guest" cannot get`)
	assert.Contains(t, s.Kubectl("--kubeconfig", path, "delete", "pod", "server").Fail(t), "Forbidden")
}

func (s *suite) rotate(t *testing.T) {
	s.killAt(t, s.IPs[1]+"): issue from the new CAs", func() {}, "rotate", "--yes")
	assert.Contains(t, s.plan(t, 1), "finish it with 'thole rotate'")
	_, progress, err := s.thole(t, "rotate").Outputs()
	t.Log(progress)
	require.NoError(t, err)
	assert.Contains(t, s.thole(t, "plan").Run(t), "Nothing to do")

	// The old clients are refused even when they accept the server.
	old, err := talosconfig.Open(s.Talosconfig())
	require.NoError(t, err)
	current, err := talosconfig.Open(filepath.Join(s.dir, "talosconfig"))
	require.NoError(t, err)
	old.Contexts[old.Context].CA = current.Contexts[current.Context].CA
	require.NoError(t, old.Save(s.Talosconfig()))
	assert.NotContains(t, s.Talosctl(s.IPs[0], "version").Fail(t), "failed to verify certificate")
	assert.Regexp(t, "Unauthorized|logged in", s.Kubectl("--insecure-skip-tls-verify", "get", "nodes").Fail(t))
	s.useCredentials(t)
	// Only a kube-proxy and a CoreDNS that trust the new CA hear of a new Service.
	s.Kubectl("expose", "pod", "server", "--name=later", "--port=80", "--target-port=8080").Run(t)
	s.ExpectWeb(t, "client", "later.default.svc.cluster.local", "server")
	s.Kubectl("delete", "pod", "client", "server").Run(t)
}

func (s *suite) writeKeys(t *testing.T, secret string) {
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "s3.yaml"), fmt.Appendf(nil, "accessKeyID: %s\nsecretAccessKey: %s\n", accessKeyID, secret), 0o600))
}

func (s *suite) backUp(t *testing.T) {
	s.backups = "{url: '" + s.storage.url + "', keys: s3.yaml, keep: 2}"
	s.writeKeys(t, "wrong")
	// Whether the cluster counts as healthy depends on how soon the last upload has failed.
	stdout, stderr, _ := s.thole(t, "apply", "--yes", "--until", "api").Outputs()
	harness.Eventually(t, func(c *assert.CollectT) {
		assert.Regexp(c, "etcd is not being backed up: .*signature", s.Spec(c, s.IPs[0], "diagnostics", "etcd-backup", ".message"), stdout+stderr)
	})

	s.writeKeys(t, secretAccessKey)
	assert.NotContains(t, s.plan(t, 2), base64.StdEncoding.EncodeToString([]byte(secretAccessKey)))
	s.apply(t)
	for host, role := range s.roles {
		if role == "controlplane" {
			harness.Eventually(t, func(c *assert.CollectT) { assert.Len(c, s.storage.objects(t, "_"+s.name(host)+"."), 1) })
		}
	}

	s.Kubectl("create", "secret", "generic", "late", "--from-literal=a=c").Run(t)
	own, written := "_"+s.name(0)+".", time.Now().UTC().Add(time.Second).Format("20060102T150405Z")
	s.OnNode(s.IPs[0], "sh", "-c", "mkdir -p /etc/thole; echo 'snapshot-every: 5s' >/etc/thole/agent.yaml").Run(t)
	require.True(t, s.Crash(s.IPs[0], "agent"))
	harness.Eventually(t, func(c *assert.CollectT) {
		if names := s.storage.objects(t, own); assert.Len(c, names, 2) {
			assert.Greater(c, slices.Min(names), written)
		}
	})
	s.OnNode(s.IPs[0], "rm", "/etc/thole/agent.yaml").Run(t)
	assert.Len(t, s.storage.objects(t, "notes.txt"), 1)
	assert.Len(t, s.storage.objects(t, "_"+s.name(1)+"."), 1)
}

// recovery loses every host's state, and the worker for good.
func (s *suite) recovery(t *testing.T) {
	file := filepath.Join(t.TempDir(), "snapshot")
	s.Talosctl(s.IPs[0], "etcd", "snapshot", file).Run(t)
	assert.Contains(t, s.plan(t, 1, "--recover-from", file), "recovered only onto")
	reset := func() {
		for host, role := range slices.Backward(s.roles[:]) {
			if role != "" {
				s.Talosctl(s.IPs[host], "--endpoints", s.IPs[0], "reset", "--graceful=false", "--wait=false").Run(t)
				s.awaitEmpty(t, host)
			}
		}
	}
	reset()
	worker := slices.Index(s.roles[:], "worker")
	s.roles[worker] = ""
	assert.Contains(t, s.plan(t, 1), "add --recover-from s3:latest")
	assert.Contains(t, s.plan(t, 1, "--recover-from", "s3:yesterday"), "_"+s.name(1)+".snapshot")
	assert.Contains(t, s.plan(t, 2, "--recover-from", "s3:latest"), "_"+s.name(0)+".snapshot")
	s.apply(t, "--recover-from", "s3:latest", "--prune")
	assert.Equal(t, "Yg== Yw==", s.Kubectl("get", "secret", "kept", "late", "-o", "jsonpath={.items[*].data.a}").Run(t))
	assert.NotContains(t, s.kubernetesNodes(t, ""), s.name(worker))

	reset()
	s.roles = [5]string{"controlplane"}
	assert.Contains(t, s.thole(t, "apply", "--yes", "--recover-from", file).Fail(t), "the cluster is recovered, and has the Node")
	assert.Equal(t, "Yw==", strings.TrimSpace(s.Kubectl("get", "secret", "late", "-o", "jsonpath={.data.a}").Run(t)))
}
