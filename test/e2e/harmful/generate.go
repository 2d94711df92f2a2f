//go:build e2e

package harmful

import (
	"encoding/base64"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/test/e2e/harness"
)

// Generate returns the changes for a seed, in a random order. The cluster has one control plane.
func Generate(t *testing.T, c *harness.Cluster, seed uint64) []Change {
	g := newGenerator(c, seed)
	for _, program := range slices.Sorted(maps.Keys(extraArgs)) {
		g.changes = append(g.changes, mistypedFlags(t, c, g.Rand, program, 6)...)
	}
	g.Shuffle(len(g.changes), func(i, j int) { g.changes[i], g.changes[j] = g.changes[j], g.changes[i] })
	return g.changes
}

// Pick returns those of a seed's changes that have the names.
func Pick(t *testing.T, c *harness.Cluster, seed uint64, names ...string) []Change {
	changes := slices.DeleteFunc(newGenerator(c, seed).changes, func(change Change) bool { return !slices.Contains(names, change.Name) })
	require.Len(t, changes, len(names))
	return changes
}

type generator struct {
	*rand.Rand
	nodes   []string
	changes []Change
}

func newGenerator(c *harness.Cluster, seed uint64) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), nodes: c.IPs}
	g.identity()
	g.apiServer()
	g.controllers()
	g.etcd()
	g.kubelet()
	g.runtime()
	g.objects()
	return g
}

func (g *generator) add(name, patch string, args ...any) {
	g.changes = append(g.changes, Change{Name: name, Node: g.nodes[0], Patch: fmt.Sprintf(patch, args...)})
}

// onAnyNode moves the last change to a node that is chosen at random.
func (g *generator) onAnyNode() { g.changes[len(g.changes)-1].Node = oneOf(g.Rand, g.nodes...) }

// flag adds a change of one flag to one of the values.
func (g *generator) flag(program, name string, values ...string) {
	g.add(program+" --"+name, extraArgs[program], fmt.Sprintf("%s: %q", name, oneOf(g.Rand, values...)))
}

func (g *generator) between(least, most int) string { return fmt.Sprint(least + g.IntN(most-least+1)) }

func (g *generator) missingFile() string { return "/etc/missing-" + g.between(1, 999) }

// unusedAddress is in the cluster's own subnet, so that nothing is sent beyond it.
func (g *generator) unusedAddress() string {
	address := netip.MustParseAddr(g.nodes[0]).As4()
	address[3] = byte(100 + g.IntN(100))
	return netip.AddrFrom4(address).String()
}

func (g *generator) key() string {
	var key []byte
	for range 32 {
		key = append(key, byte(g.Uint32()))
	}
	return base64.StdEncoding.EncodeToString(key)
}

// takenPort is one on which the agent listens.
const takenPort = "50000"

func (g *generator) identity() {
	own := func(bits int) netip.Prefix { return netip.PrefixFrom(netip.MustParseAddr(g.nodes[0]), bits).Masked() }
	g.add("machine type", "machine: {type: worker}")
	g.add("cluster ID", "cluster: {id: %q}", g.key())
	g.add("encryption key", "cluster: {secretboxEncryptionSecret: %q}", g.key())
	g.add("Service subnet", "cluster: {network: {serviceSubnets: [%s]}}", own(oneOf(g.Rand, 16, 20, 24)))
	g.add("pod subnet", "cluster: {network: {podSubnets: [%s]}}", own(oneOf(g.Rand, 8, 16)))
	g.add("KubePrism's port", "machine: {features: {kubePrism: {port: %s}}}", oneOf(g.Rand, takenPort, "6443", "2379", "10250"))
	g.add("forwarding", "machine: {sysctls: {net.ipv4.ip_forward: '0'}}")
	g.onAnyNode()
}

func (g *generator) apiServer() {
	const program = "kube-apiserver"
	g.flag(program, oneOf(g.Rand, "max-requests-inflight", "max-mutating-requests-inflight"), "-"+g.between(1, 500))
	g.flag(program, oneOf(g.Rand, "token-auth-file", "authentication-config", "egress-selector-config-file", "tracing-config-file"), g.missingFile())
	g.flag(program, "enable-admission-plugins", "AlwaysDeny", "AlwaysPullImages")
	g.flag(program, "feature-gates", "NoSuchGate=true", "APIListChunking=false")
	g.flag(program, "runtime-config", "apps/v1=false", "api/all=false")
	g.flag(program, "bind-address", "127.0.0.1", g.unusedAddress())
	g.flag(program, "advertise-address", g.unusedAddress())
	g.flag(program, "kubelet-preferred-address-types", "ExternalDNS", "ExternalIP")
	g.flag(program, "request-timeout", g.between(1, 50)+"us")
	g.flag(program, oneOf(g.Rand, "etcd-servers", "client-ca-file", "tls-cert-file"), g.missingFile())
	g.add("API server's memory", "cluster: {apiServer: {resources: {limits: {memory: %sMi}}}}", g.between(20, 40))
	g.add("API server's volume", "cluster: {apiServer: {extraVolumes: [{hostPath: /etc/cni, mountPath: /usr/local/bin}]}}")
	g.add("API server's environment", "cluster: {apiServer: {env: {GOMEMLIMIT: %q}}}", oneOf(g.Rand, "lots", "1 GB"))
	g.add("API server's port", "cluster: {controlPlane: {localAPIServerPort: %s}}", g.between(7000, 7400))
	g.add("API server's image", "cluster: {apiServer: {image: 'registry.k8s.io/kube-scheduler:v%s'}}", release.KubernetesVersion)
	g.add("admission settings", "cluster: {apiServer: {admissionControl: [{name: PodSecurity, configuration: {defaults: {enforce: %s}}}]}}", oneOf(g.Rand, "strict", "none"))
}

func (g *generator) controllers() {
	const manager, scheduler = "kube-controller-manager", "kube-scheduler"
	g.flag(manager, "controllers", "no-such-controller", "*,-deployment", "*,-replicaset")
	g.flag(manager, oneOf(g.Rand, "concurrent-deployment-syncs", "concurrent-replicaset-syncs"), "0")
	g.flag(manager, "secure-port", takenPort)
	g.flag(manager, "leader-elect-resource-namespace", "missing-"+g.between(1, 999))
	g.add("controller manager's memory", "cluster: {controllerManager: {resources: {limits: {memory: %sMi}}}}", g.between(8, 12))
	g.add("controller manager's image", "cluster: {controllerManager: {image: 'localhost:1/kube-controller-manager:v%s'}}", release.KubernetesVersion)
	g.flag(scheduler, "master", "https://127.0.0.1:"+g.between(1, 9))
	g.flag(scheduler, "leader-elect-resource-lock", "configmaps", "endpoints")
	g.add("scheduler's name", "cluster: {scheduler: {config: {profiles: [{schedulerName: other-%s}]}}}", g.between(1, 999))
	g.add("scheduler's plugins", "cluster: {scheduler: {config: {profiles: [{schedulerName: default-scheduler, plugins: {multiPoint: {disabled: [{name: %s}]}}}]}}}",
		oneOf(g.Rand, "DefaultBinder", "PrioritySort"))
}

func (g *generator) etcd() {
	const program = "etcd"
	g.flag(program, "max-request-bytes", g.between(1, 50), g.between(1000, 9000))
	g.flag(program, "quota-backend-bytes", g.between(1000, 90000))
	g.flag(program, "listen-metrics-urls", "http://127.0.0.1:"+takenPort)
	g.flag(program, "heartbeat-interval", g.between(2000, 9000))
	g.flag(program, "client-cert-allowed-hostname", "nobody.example")
	g.flag(program, oneOf(g.Rand, "cipher-suites", "auto-compaction-retention", "log-level"), "sometimes")
	g.flag(program, oneOf(g.Rand, "data-dir", "force-new-cluster", "listen-client-urls"), "true")
	g.add("etcd's subnets", "cluster: {etcd: {%s: [%s/32]}}", oneOf(g.Rand, "advertisedSubnets", "listenSubnets"), g.unusedAddress())
}

func (g *generator) kubelet() {
	setting := func(name, value string) {
		g.add("kubelet setting "+name, "machine: {kubelet: {extraConfig: {%s: %s}}}", name, value)
		g.onAnyNode()
	}
	setting("maxPods", "1")
	setting("hairpinMode", oneOf(g.Rand, "sideways", "on"+g.between(1, 9)))
	setting(oneOf(g.Rand, "systemReserved", "kubeReserved"), "{memory: "+g.between(100, 900)+"Ti}")
	setting("evictionHard", "{memory.available: 99%}")
	setting("address", oneOf(g.Rand, "127.0.0.1", g.unusedAddress()))
	setting("cpuManagerPolicy", "dynamic")
	setting("podLogsDir", "/proc/logs")
	for _, flag := range [][2]string{
		{"port", takenPort}, {"config-dir", g.missingFile()}, {"cgroup-root", "/missing"}, {"node-labels", "node-role.kubernetes.io/" + oneOf(g.Rand, "worker", "gpu") + "=true"},
	} {
		g.flag("kubelet", flag[0], flag[1])
		g.onAnyNode()
	}
	g.add("kubelet's address", "machine: {kubelet: {nodeIP: {validSubnets: [%s/32]}}}", g.unusedAddress())
	g.onAnyNode()
	g.add("kubelet's image", "machine: {kubelet: {image: 'registry.k8s.io/kube-proxy:v%s'}}", release.KubernetesVersion)
	g.onAnyNode()
}

func (g *generator) runtime() {
	file := func(name, path string, lines ...string) {
		g.add(name, "machine: {files: [{op: create, permissions: 0o644, path: %s, content: %q}]}", path, strings.Join(lines, "\n"))
		g.onAnyNode()
	}
	snippet := func(name string, lines ...string) {
		file("containerd's "+name, "/etc/cri/conf.d/"+g.between(10, 99)+"-harmful.part", lines...)
	}
	const runtime, images = `[plugins."io.containerd.cri.v1.runtime"`, `[plugins."io.containerd.cri.v1.images"`
	snippet("cgroup driver", runtime+".containerd.runtimes.runc.options]", "SystemdCgroup = true")
	snippet("runc", runtime+".containerd.runtimes.runc.options]", fmt.Sprintf("BinaryName = %q", g.missingFile()))
	snippet("default runtime", runtime+".containerd]", `default_runtime_name = "kata"`)
	snippet("CNI folders", runtime+".cni]", oneOf(g.Rand, `conf_dir = "/etc/cni/other"`, `bin_dirs = ["/opt/cni/other"]`))
	snippet("snapshotter", images+"]", fmt.Sprintf("snapshotter = %q", oneOf(g.Rand, "zfs", "stargz")))
	snippet("sandbox image", images+".pinned_images]", `sandbox = "localhost:1/pause:1"`)
	snippet("syntax", "[plugins", "= "+g.between(1, 9))
	file("CNI config", "/etc/cni/net.d/00-harmful.conflist", `{"cniVersion": "1.0.0", "name": "x", "plugins": [{"type": "missing"}]}`)
	g.add("base spec", "machine: {baseRuntimeSpecOverrides: {process: {rlimits: [{type: RLIMIT_NOFILE, soft: %s, hard: 100}]}}}", g.between(200, 900))
	g.onAnyNode()
	g.add("services' environment", "machine: {env: {GOMEMLIMIT: lots}}")
	g.onAnyNode()
}

func (g *generator) objects() {
	g.add("kube-proxy's mode", "cluster: {proxy: {mode: %s}}", oneOf(g.Rand, "userspace", "kernelspace"))
	g.flag("kube-proxy", "config", g.missingFile())
	g.add("CoreDNS's image", "cluster: {coreDNS: {image: 'localhost:1/coredns:v1.%s.0'}}", g.between(10, 14))
	g.add("webhook", "cluster: {inlineManifests: [{name: webhook, contents: %q}]}", `{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
		"metadata": {"name": "harmful"}, "webhooks": [{"name": "harmful.example.org", "clientConfig": {"url": "https://127.0.0.1:1"}, "sideEffects": "None",
		"admissionReviewVersions": ["v1"], "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}]}]}`)
	g.add("manifest's syntax", "cluster: {inlineManifests: [{name: broken, contents: %q}]}", oneOf(g.Rand, "{", "kind: Pod", "- a"))
}
