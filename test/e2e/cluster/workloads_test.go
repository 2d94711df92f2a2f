//go:build e2e

package cluster

import (
	"bufio"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/test/e2e/harness"
)

func expectHello(t *testing.T, hostPort string) {
	t.Helper()
	client := http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	harness.Eventually(t, func(t *assert.CollectT) {
		response, err := client.Get("http://" + hostPort)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		assert.NoError(t, response.Body.Close())
		assert.Equal(t, "hello from server\n", string(body))
	})
}

func (s suite) workloads(t *testing.T) {
	s.ExpectPodNetwork(t, s.workerName, s.controlPlaneName)
	assert.Equal(t, "serving", s.Kubectl("logs", "client").Run(t))

	port := s.Kubectl("get", "service", "server", "-o", "jsonpath={.spec.ports[0].nodePort}").Run(t)
	for _, ip := range s.IPs {
		expectHello(t, ip+":"+port)
	}

	forward := s.Kubectl("port-forward", "pod/server", ":8080").Cmd(t.Context())
	output, err := forward.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, forward.Start())
	t.Cleanup(func() { _ = forward.Wait() })
	line, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	expectHello(t, regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(line))
}

func (s suite) loadedImage(t *testing.T) {
	archive := filepath.Join(t.TempDir(), "app.tar")
	require.NoError(t, tarball.WriteToFile(archive, name.MustParseReference("app:dev"), harness.GreetingImage(t, "loaded")))
	s.Command("thole", "cluster", "load", s.Name(), archive).Run(t)
	s.ExpectGreeting(t, "app:dev", "loaded")
}

func (s suite) nodeMetadata(t *testing.T) {
	node := func(t require.TestingT, name, path string) string {
		return s.Kubectl("get", "node", name, "-o", "jsonpath="+path).Run(t)
	}
	assert.Equal(t, "fast", node(t, s.workerName, `{.metadata.labels.example\.com/disk}`))
	assert.Equal(t, "example.com/slow", node(t, s.workerName, "{.spec.taints[*].key}"))
	assert.Equal(t, "node-role.kubernetes.io/control-plane", node(t, s.controlPlaneName, "{.spec.taints[*].key}"))

	const metadata = `{.metadata.labels.rack} {.metadata.annotations.note} {.spec.taints[?(@.key=="busy")].effect}`
	s.Patch(t, s.controlPlane, `machine: {nodeLabels: {rack: a1}, nodeAnnotations: {note: hi}, nodeTaints: {busy: PreferNoSchedule}}`)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, "a1 hi PreferNoSchedule", node(t, s.controlPlaneName, metadata))
	})
	s.Patch(t, s.controlPlane, `machine: {nodeLabels: {rack: {$patch: delete}}, nodeAnnotations: {$patch: delete}, nodeTaints: {$patch: delete}}`)
	harness.Eventually(t, func(t *assert.CollectT) { assert.Empty(t, node(t, s.controlPlaneName, metadata)) })
}

func (s suite) secretsAtRest(t *testing.T) {
	s.Kubectl("create", "configmap", "open", "--from-literal=text=stored-in-the-clear").Run(t)
	s.Kubectl("create", "secret", "generic", "closed", "--from-literal=text=stored-encrypted").Run(t)
	search := func(text string) string {
		found, _ := s.OnNode(s.controlPlane, "grep", "-rl", text, "/var/lib/etcd").Try()
		return found
	}
	assert.NotEmpty(t, search("stored-in-the-clear"))
	assert.Empty(t, search("stored-encrypted"))

	var users []string
	for _, pid := range s.PIDs(t, s.controlPlane, "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler") {
		users = append(users, s.OnNode(s.controlPlane, "stat", "-c", "%u", "/proc/"+pid).Run(t))
	}
	assert.ElementsMatch(t, []string{"65521", "65522", "65523", "65524"}, users, "each program has a user of its own")
}
