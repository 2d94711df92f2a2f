package netpolicy

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/tholepin/thole/internal/host/nft"
)

func policyOf(t testing.TB, namespace, spec string) policy {
	parsed := policy{namespace: namespace}
	require.NoError(t, yaml.UnmarshalStrict([]byte(spec), &parsed.spec), spec)
	return parsed
}

// The pods are named by their labels. db and web are local, and in the namespace a, like api.
var addresses = map[string]string{"db": "10.0.1.1", "web": "10.0.1.2", "api": "10.0.2.1", "other": "10.0.2.2", "new": "10.0.1.9", "world": "192.0.2.1"}

func smallCluster() cluster {
	at := func(name, namespace string, http uint16) pod {
		return pod{
			Namespace: namespace, Labels: map[string]string{"app": name}, Addresses: []netip.Addr{netip.MustParseAddr(addresses[name])},
			Ports: []namedPort{{Name: "http", Protocol: corev1.ProtocolTCP, Number: http}},
		}
	}
	return cluster{
		namespaces: []namespace{{name: "a", labels: map[string]string{"team": "a"}}, {name: "b", labels: map[string]string{"team": "b"}}},
		local:      []pod{at("db", "a", 80), at("web", "a", 81)}, remote: []pod{at("api", "a", 80), at("other", "b", 81)},
	}
}

// admits reads a list of connections as the table does.
func admits(all []nft.Connections, local, peer string, port uint16) bool {
	has := func(prefixes []netip.Prefix, name string) bool {
		return slices.ContainsFunc(prefixes, func(prefix netip.Prefix) bool { return prefix.Contains(netip.MustParseAddr(addresses[name])) })
	}
	return slices.ContainsFunc(all, func(c nft.Connections) bool {
		return has(c.Pods, local) && has(c.Peers, peer) && (c.Ports == nil || slices.ContainsFunc(c.Ports, func(ports nft.Ports) bool {
			return ports.Protocol == unix.IPPROTO_TCP && ports.First <= port && port <= ports.Last
		}))
	})
}

func TestWhatAPolicyAdmits(t *testing.T) {
	// Each rule is tried in both directions for db. The result has the peers that pass on TCP ports 80 and 81.
	for rule, want := range map[string]string{
		`{}`:                           "api:80,81 other:80,81 web:80,81 world:80,81",
		`{PEERS: [{podSelector: {}}]}`: "api:80,81 web:80,81",
		`{PEERS: [{podSelector: {matchLabels: {app: other}}}]}`:                                                             "",
		`{PEERS: [{namespaceSelector: {}}]}`:                                                                                "api:80,81 other:80,81 web:80,81",
		`{PEERS: [{namespaceSelector: {matchLabels: {team: b}}}, {podSelector: {matchLabels: {app: web}}}]}`:                "other:80,81 web:80,81",
		`{PEERS: [{namespaceSelector: {matchLabels: {team: b}}, podSelector: {matchLabels: {app: web}}}]}`:                  "",
		`{PEERS: [{namespaceSelector: {}, podSelector: {matchExpressions: [{key: app, operator: NotIn, values: [api]}]}}]}`: "other:80,81 web:80,81",
		`{PEERS: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.2.1/32, 010.0.1.0/24]}}]}`:                                      "other:80,81 world:80,81",
		`{PEERS: [{ipBlock: {cidr: "::/0"}}]}`:                                                                              "",
		`{PEERS: [{}]}`:                                                                                                     "",
		`{PEERS: [{podSelector: {}}], ports: [{port: 81}]}`:                                                                 "api:81 web:81",
		`{PEERS: [{podSelector: {}}], ports: [{port: 70, endPort: 80}]}`:                                                    "api:80 web:80",
		`{PEERS: [{podSelector: {}}], ports: [{protocol: TCP}]}`:                                                            "api:80,81 web:80,81",
		`{ports: [{protocol: UDP}, {protocol: UDP, port: http}, {port: missing}]}`:                                          "",
	} {
		for _, direction := range [][3]string{{"Ingress", "ingress", "from"}, {"Egress", "egress", "to"}} {
			assert.Equal(t, want, admitted(t, direction[0], direction[1]+": ["+strings.ReplaceAll(rule, "PEERS", direction[2])+"]"), "%s %s", direction[0], rule)
		}
	}
	assert.Empty(t, admitted(t, "Ingress", "egress: [{}]"))
	// A name is that of the destination's port.
	assert.Equal(t, "api:80 other:80 web:80 world:80", admitted(t, "Ingress", "ingress: [{ports: [{port: http}]}]"))
	assert.Equal(t, "api:80 other:81 web:81", admitted(t, "Egress", "egress: [{ports: [{port: http}]}]"))
	assert.Equal(t, "other:81", admitted(t, "Egress", "egress: [{to: [{ipBlock: {cidr: 10.0.2.2/32}}], ports: [{port: http}]}]"))
}

// admitted gives db a policy of one type. It also checks what that must not change.
func admitted(t *testing.T, kind, rules string) string {
	c := smallCluster()
	c.policies = []policy{
		policyOf(t, "a", fmt.Sprintf("{podSelector: {matchLabels: {app: db}}, policyTypes: [%s], %s}", kind, rules)),
		policyOf(t, "b", "{podSelector: {}, policyTypes: [Ingress, Egress]}"),
	}
	limited, free := compile(c)
	if kind == "Ingress" {
		limited, free = free, limited
	}
	assert.True(t, admits(free, "db", "world", 80), "the other direction")
	assert.True(t, admits(limited, "web", "world", 80), "a pod that is not selected")
	assert.True(t, admits(limited, "db", "db", 80), "a pod's way to itself")
	assert.False(t, admits(limited, "new", "world", 80) || admits(free, "new", "world", 80), "a pod that is not known")

	var found []string
	for _, peer := range []string{"api", "other", "web", "world"} {
		var ports []string
		for _, port := range []uint16{80, 81} {
			if admits(limited, "db", peer, port) {
				ports = append(ports, fmt.Sprint(port))
			}
		}
		if ports != nil {
			found = append(found, peer+":"+strings.Join(ports, ","))
		}
	}
	return strings.Join(found, " ")
}

func TestAListIsWrittenOnlyIfItDiffers(t *testing.T) {
	running := func(node, ip string, change func(*corev1.Pod)) placedPod {
		object := &corev1.Pod{Spec: corev1.PodSpec{NodeName: node}, Status: corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: ip}}}}
		object.Labels = map[string]string{}
		change(object)
		return summarize(object)
	}
	pods := []placedPod{
		running("a", "10.0.1.1", func(*corev1.Pod) {}),
		running("b", "10.0.2.1", func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }),
		running("b", "192.0.2.1", func(p *corev1.Pod) { p.Spec.HostNetwork = true }),
	}
	changed := changedLists(pods, []list{{node: "b", version: "7"}})
	require.Len(t, changed, 2)
	assert.Equal(t, list{node: "b", version: "7"}, changed[0])

	text, err := json.Marshal(changed[1].pods)
	require.NoError(t, err)
	assert.JSONEq(t, `[{"namespace": "", "addresses": ["10.0.1.1"]}]`, string(text))
	stored := &corev1.ConfigMap{Data: map[string]string{listKey: string(text)}}
	stored.Name = "a"
	assert.Empty(t, changedLists(pods, []list{readList(stored)}))
}
