//go:build e2e && linux

// Package discovery_test runs discovery and the mesh on one cluster of three
// nodes. Each subtest starts from what the one before left.
package discovery_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

type cluster struct {
	*harness.Cluster
	names []string
	all   string
}

func TestDiscoveryAndMesh(t *testing.T) {
	c := &cluster{Cluster: harness.Create(t, localcluster.Options{Name: "discovery", Workers: 2})}
	c.all = strings.Join(c.IPs, ",")
	for _, node := range c.Nodes() {
		c.names = append(c.names, node.Name)
	}
	service := c.serve(t)

	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"the Kubernetes registry lists every member", c.kubernetesRegistry},
		{"without the mesh pods talk in clear", c.inClear},
		{"the mesh comes up node by node under a strict path filter", c.meshOn},
		{"pods get the mesh's MTU", c.podMTU},
		{"rules and routes are put back", c.repair},
		{"the mesh returns after a partition", c.partition},
		{"a new agent reaches the API through the mesh alone", c.agentKilled},
		{"the mesh returns after a power cut", c.powerCut},
		// These two leave kube-proxy pods that a start of the cluster would wait for.
		{"a Node that is deleted leaves the lists", c.deletedNode},
		{"an impostor gets no traffic", c.impostor},
		{"turning the mesh off leaves nothing", c.meshOff},
		{"our own service lists every member", func(t *testing.T) { c.serviceRegistry(t, service) }},
		{"a node behind NAT joins", c.behindNAT},
	} {
		if !t.Run(step.name, step.run) {
			for _, kind := range []string{"waits", "diagnostics", "kubespanpeerstatuses"} {
				stdout, stderr, _ := c.Talosctl(c.all, "get", kind).Outputs()
				t.Log("\n", stdout, stderr)
			}
			return
		}
	}
}

// item is a resource, as far as these tests read one.
type item struct {
	Metadata struct{ ID string }
	Spec     struct {
		Addresses, AllowedIPs                        []string
		MachineType, Label, State, Endpoint, Message string
	}
}

// get asks a node itself, and not through a control plane.
func (c *cluster) get(t require.TestingT, ip string, args ...string) []item {
	var items []item
	text := c.Talosctl(ip, append([]string{"--endpoints", ip, "get", "-o", "json"}, args...)...).Run(t)
	for decoder := json.NewDecoder(strings.NewReader(text)); decoder.More(); {
		var next item
		require.NoError(t, decoder.Decode(&next))
		items = append(items, next)
	}
	return items
}

// expectMembers waits until the given nodes list the cluster's three, and no others.
func (c *cluster) expectMembers(t *testing.T, ips ...string) {
	t.Helper()
	want := []string{c.names[0] + " controlplane " + c.IPs[0], c.names[1] + " worker " + c.IPs[1], c.names[2] + " worker " + c.IPs[2]}
	for _, ip := range ips {
		harness.Eventually(t, func(t *assert.CollectT) {
			var have []string
			for _, member := range c.get(t, ip, "members") {
				have = append(have, member.Metadata.ID+" "+member.Spec.MachineType+" "+strings.Join(member.Spec.Addresses, " "))
			}
			assert.ElementsMatch(t, want, have, "on %s", ip)
		})
	}
}

func (c *cluster) expectDiagnostic(t *testing.T, ip, text string) {
	t.Helper()
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, fmt.Sprint(c.get(t, ip, "diagnostics")), text)
	})
}

// addNode makes a Node that no kubelet stands behind.
func (c *cluster) addNode(t *testing.T, name string, annotations map[string]string) {
	t.Helper()
	annotations["cluster.talos.dev/node-id"] = name
	node, err := json.Marshal(map[string]any{"apiVersion": "v1", "kind": "Node", "metadata": map[string]any{"name": name, "annotations": annotations}})
	require.NoError(t, err)
	c.Kubectl("create", "-f", "-").With(string(node)).Run(t)
}

func (c *cluster) kubernetesRegistry(t *testing.T) {
	c.expectMembers(t, c.IPs...)
	assert.Equal(t, c.IPs[:1], c.get(t, c.IPs[1], "endpoints", "discovery")[0].Spec.Addresses)
	c.expectAnnotationsBack(t, 1, "cluster.talos.dev/node-id", "networking.talos.dev/self-ips")
}

// expectAnnotationsBack removes some of a node's, and waits for it to put them back.
func (c *cluster) expectAnnotationsBack(t *testing.T, node int, keys ...string) {
	t.Helper()
	read := c.Kubectl("get", "node", c.names[node], "-o", "jsonpath={.metadata.annotations}")
	before, args := read.Run(t), []string{"annotate", "node", c.names[node]}
	for _, key := range keys {
		require.Contains(t, before, key)
		args = append(args, key+"-")
	}
	c.Kubectl(args...).Run(t)
	harness.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, before, read.Run(t)) })
	c.expectMembers(t, c.IPs...)
}

func (c *cluster) deletedNode(t *testing.T) {
	c.addNode(t, "fourth", map[string]string{"networking.talos.dev/self-ips": "192.0.2.4,nonsense"})
	for _, ip := range c.IPs {
		c.expectDiagnostic(t, ip, `Node fourth has a malformed annotation: networking.talos.dev/self-ips: "nonsense"`)
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Equal(t, []string{"192.0.2.4"}, c.get(t, ip, "members", "fourth")[0].Spec.Addresses)
		})
	}

	began := time.Now()
	c.Kubectl("delete", "node", "fourth").Run(t)
	c.expectMembers(t, c.IPs...)
	t.Logf("gone from all three lists after %s, clients included", time.Since(began))
	assert.Empty(t, c.get(t, c.IPs[1], "diagnostics"))
}

// serve runs a discovery service on the nodes' gateway, and returns its URL.
func (c *cluster) serve(t *testing.T) string {
	cmd := harness.Program("thole", "discovery", "serve", "--plaintext", "--listen", c.Gateway().String()+":0").Cmd(t.Context())
	stderr, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	line, err := bufio.NewReader(stderr).ReadString('\n')
	require.NoError(t, err)
	url, found := strings.CutPrefix(strings.TrimSpace(line), "serving ")
	require.True(t, found, line)
	return url
}

func (c *cluster) serviceRegistry(t *testing.T, url string) {
	c.Patch(t, c.all, fmt.Sprintf(`cluster: {discovery: {registries: {kubernetes: {disabled: true}, service: {disabled: false, endpoint: %q}}}}`, url))
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.NotContains(t, c.Kubectl("get", "nodes", "-o", "jsonpath={.items[*].metadata.annotations}").Run(t), "node-id")
		for _, ip := range c.IPs {
			var sources []string
			for _, raw := range c.get(t, ip, "affiliates", "--namespace", "cluster-raw") {
				source, _, _ := strings.Cut(raw.Metadata.ID, "/")
				sources = append(sources, source)
			}
			assert.Equal(t, []string{"service", "service"}, sources)
		}
	})
	c.expectMembers(t, c.IPs...)
}
