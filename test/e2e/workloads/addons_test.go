//go:build e2e && long

// Package workloads_test runs what an application developer needs of a cluster: the add-ons, and Helm charts.
package workloads_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

const (
	volumes = "/var/lib/local-path-provisioner"
	// gatewayAPI is the version that the add-on's Traefik is built for.
	gatewayAPI = "sigs.k8s.io/gateway-api@v1.5.1"
	note       = "buy milk"
)

type suite struct {
	*harness.Cluster
	worker string
	// address is that of the Ingress.
	address string
}

func TestAddons(t *testing.T) {
	c := harness.Create(t, localcluster.Options{
		Name: "addons", Workers: 1, Bundle: harness.Root("bin/bundle-addons.tar"), NetworkPolicies: true, Addons: []string{"storage", "metrics", "ingress"},
	})
	s := &suite{Cluster: c, worker: c.IPs[1]}
	require.True(t, t.Run("the example is served", s.served))
	t.Run("a policy fences it", s.fenced)
	t.Run("it is scaled", s.scaled)
	t.Run("a Gateway serves it too", s.gateway)
	t.Run("a volume is private, and goes with its claim", s.volume)
	t.Run("a power cut", s.powerCut)
	t.Run("removing prunes", s.removal)
	t.Run("a reset keeps the data", s.reset)
}

// call reads the note, or with a text writes it, from this machine.
func (s *suite) call(host, text string) (string, error) {
	request, err := http.NewRequest(map[bool]string{false: http.MethodGet, true: http.MethodPost}[text != ""], "http://"+s.address+"/cgi-bin/note", strings.NewReader(text))
	if err != nil {
		return "", err
	}
	request.Host = host
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return string(body), err
}

func (s *suite) expectNote(t *testing.T, host, text string) {
	t.Helper()
	harness.Eventually(t, func(t *assert.CollectT) {
		answer, err := s.call(host, text)
		require.NoError(t, err)
		assert.Equal(t, note, answer)
	})
}

func (s *suite) served(t *testing.T) {
	_, warnings, err := s.Kubectl("apply", "-f", harness.Root("examples/notes/notes.yaml")).Outputs()
	require.NoError(t, err, warnings)
	assert.Empty(t, warnings)
	harness.Eventually(t, func(t *assert.CollectT) {
		s.address = s.Kubectl("-n", "notes", "get", "ingress", "web", "-o", "jsonpath={.status.loadBalancer.ingress[0].ip}").Run(t)
		assert.True(t, strings.HasSuffix(s.address, ".224"), s.address)
	})
	s.expectNote(t, "", note)
	s.Settled(t, s.IPs[0])
	s.Command("thole", "health").Run(t)

	// The Gateway API's kinds are missing so far. Anything else that is refused is a missing right.
	for _, namespace := range []string{"local-path-storage", "metallb-system", "kube-system", "traefik"} {
		logs := s.Kubectl("-n", namespace, "logs", "-l", "thole.dev/addon", "--tail=-1").Run(t)
		assert.NotContains(t, logs, "forbidden")
	}
}

func (s *suite) fenced(t *testing.T) {
	s.WebPod(t, "stranger", s.Nodes()[0].Name)
	get := func(url string) harness.Command {
		return s.Kubectl("exec", "stranger", "--", "wget", "-T", "2", "-qO-", url)
	}
	assert.Contains(t, get("http://db.notes:2379/health").Fail(t), "timed out")
	assert.Contains(t, get("http://web.notes/cgi-bin/note").Fail(t), "timed out")
	assert.Equal(t, note, get("http://"+s.address+"/cgi-bin/note").Run(t))
}

func (s *suite) scaled(t *testing.T) {
	assert.Contains(t, s.Kubectl("top", "nodes").Run(t), s.Nodes()[1].Name)
	assert.NotContains(t, s.Kubectl("-n", "kube-system", "get", "deployment", "metrics-server", "-o", "jsonpath={..args}").Run(t), "insecure")
	assert.Equal(t, "1", s.Kubectl("-n", "notes", "get", "deployment", "web", "-o", "jsonpath={.spec.replicas}").Run(t))
	defer harness.Probe(t, func(context.Context) error {
		_, err := s.call("", "")
		return err
	})()
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, []string{"2", "3"}, s.Kubectl("-n", "notes", "get", "deployment", "web", "-o", "jsonpath={.status.readyReplicas}").Run(t))
	})
}

func (s *suite) gateway(t *testing.T) {
	var module struct{ Dir string }
	download := exec.Command("go", "mod", "download", "-json", gatewayAPI)
	download.Dir = t.TempDir()
	output, err := download.Output()
	require.NoError(t, err, string(output))
	require.NoError(t, json.Unmarshal(output, &module))
	s.Kubectl("apply", "--server-side", "-f", module.Dir+"/config/crd/standard").Run(t)

	// Without the Ingress, only the route can answer.
	s.Kubectl("-n", "notes", "patch", "ingress", "web", "--type=json", "-p", `[{"op": "add", "path": "/spec/rules/0/host", "value": "ingress.test"}]`).Run(t)
	harness.Eventually(t, func(t *assert.CollectT) {
		_, err := s.call("gateway.test", "")
		assert.ErrorContains(t, err, "404")
	})
	s.Kubectl("apply", "-f", harness.Root("examples/gateway/gateway.yaml"), "-f", "-").With(`---
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: web, namespace: notes},
 spec: {parentRefs: [{name: default, namespace: traefik}], hostnames: [gateway.test], rules: [{backendRefs: [{name: web, port: 80}]}]}}`).Run(t)
	s.expectNote(t, "gateway.test", "")
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, s.address, s.Kubectl("-n", "traefik", "get", "gateway", "default", "-o", "jsonpath={.status.addresses[0].value}").Run(t))
	})
}

func (s *suite) volume(t *testing.T) {
	assert.Equal(t, "700 root", s.OnNode(s.worker, "stat", "-c", "%a %U", volumes).Run(t))
	const objects = `---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: scratch}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: scratch}, spec: {restartPolicy: Never, volumes: [{name: v, persistentVolumeClaim: {claimName: scratch}}],
 containers: [{name: c, image: "busybox:1.37.0", command: [touch, /v/file], volumeMounts: [{name: v, mountPath: /v}]}]}}`
	s.Kubectl("apply", "-f", "-").With(objects).Run(t)
	harness.Eventually(t, func(t *assert.CollectT) { s.OnNode(s.worker, "sh", "-c", "ls "+volumes+"/*_scratch/file").Run(t) })
	s.Kubectl("delete", "-f", "-").With(objects).Run(t)
	harness.Eventually(t, func(t *assert.CollectT) { assert.NotContains(t, s.OnNode(s.worker, "ls", volumes).Run(t), "scratch") })
}

func (s *suite) powerCut(t *testing.T) {
	s.CutPower(t, s.IPs...)
	s.RestorePower(t, s.IPs...)
	s.expectNote(t, "ingress.test", "")
}

func (s *suite) removal(t *testing.T) {
	s.Kubectl("delete", "-f", harness.Root("examples/gateway/gateway.yaml"), "--ignore-not-found").Run(t)
	s.Patch(t, s.IPs[0], harness.Program("thole", "addon", "patch", "--remove", "storage", "loadbalancer", "metrics", "ingress").Run(t))
	harness.Eventually(t, func(t *assert.CollectT) {
		left := s.Kubectl("get", "namespaces,clusterroles,clusterrolebindings,crds,apiservices,storageclasses,ingressclasses,deployments", "-A", "-o", "name").Run(t)
		assert.NotRegexp(t, "local-path|metallb|metrics-server|metrics.k8s.io|traefik|thole:addon", left)
	})
	s.Settled(t, s.IPs[0])
	assert.Contains(t, s.Kubectl("-n", "notes", "get", "pvc").Run(t), "Bound")
}

func (s *suite) reset(t *testing.T) {
	s.Talosctl(s.worker, "reset", "--graceful=false", "--wait=false").Run(t)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, s.Talosctl(s.worker, "get", "machinestatus", "--insecure").Run(t), "maintenance")
	})
	s.OnNode(s.worker, "sh", "-c", "grep -r '"+note+"' "+volumes+"/*_notes_data-db-0").Run(t)
}
