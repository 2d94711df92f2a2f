//go:build e2e && long

// Package capi runs the real controllers of Cluster API and of its Talos providers, and Thole's
// provider, on the empty nodes of a local cluster.
package capi

import (
	"encoding/base64"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

// first is a name that occurs in no image, and in every certificate, key-value store and log of its cluster.
const first, second = "firstxq7", "second"

// site is a management cluster of one node, and four hosts.
type site struct {
	*harness.Cluster
	management, dir string
	hosts           []string
}

func TestClusterAPI(t *testing.T) {
	c := harness.Create(t, localcluster.Options{Name: "capi", Workers: 4, NoConfig: true})
	s := site{Cluster: c, management: c.IPs[0], hosts: c.IPs[1:], dir: t.TempDir()}
	t.Cleanup(func() {
		if t.Failed() {
			objects, _ := s.Kubectl("get", "tholehosts,tholemachines", "--output=wide").Try()
			log, _ := s.Kubectl("logs", "--namespace=thole-system", "deployment/thole-capi-manager", "--tail=30").Try()
			t.Log(objects, "\n", log)
		}
	})
	s.startManagement(t)
	s.startUpstream(t)
	s.installProvider(t)
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"hosts are registered", s.register},
		{"a control plane comes up", s.controlPlane},
		{"the manager is killed during a worker's claim", s.killDuringClaim},
		{"it scales to three control planes", s.scale},
		{"a move would take the hosts along", s.move},
		{"the manager is killed during a rollout's release", s.rollout},
		{"a deletion leaves nothing, and a dead host is cleaned later", s.deletion},
		{"a second cluster comes up", s.secondCluster},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

// await waits for what takes several of the upstream controllers' pauses.
func await(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, 2*harness.Patience, time.Second)
}

func (s site) fields(t require.TestingT, kind, path string, more ...string) []string {
	return strings.Fields(s.Kubectl(append([]string{"get", kind, "--output=jsonpath={.items[*]" + path + "}"}, more...)...).Run(t))
}

func (s site) expectStates(t *testing.T, states ...string) {
	t.Helper()
	await(t, func(c *assert.CollectT) { assert.ElementsMatch(c, states, s.fields(c, "tholehosts", ".status.state")) })
}

func (s site) thole(ip string, args ...string) harness.Command {
	return s.OnNode(ip, append([]string{harness.Root("bin/thole")}, args...)...)
}

func (s site) register(t *testing.T) {
	assert.Contains(t, s.thole(s.management, "capi", "register").Fail(t), "is a node of a cluster")
	s.OnNode(s.hosts[0], "mkdir", "-p", paths.Volumes+"/old").Run(t)
	assert.Contains(t, s.thole(s.hosts[0], "capi", "register").Fail(t), "has data of an earlier cluster in "+paths.Volumes)
	s.OnNode(s.hosts[0], "rmdir", paths.Volumes+"/old").Run(t)

	stale := s.thole(s.hosts[0], "capi", "register").Run(t)
	for _, ip := range s.hosts[1:] {
		s.Kubectl("apply", "--filename=-").With(s.thole(ip, "capi", "register", "--label", "rack=a").Run(t)).Run(t)
	}
	current := s.thole(s.hosts[0], "capi", "register").Run(t)
	s.Kubectl("apply", "--filename=-").With(stale).Run(t)
	s.expectStates(t, "Unavailable", "Available", "Available", "Available")
	s.Kubectl("apply", "--filename=-").With(current).Run(t)
	s.expectStates(t, "Available", "Available", "Available", "Available")
	assert.Regexp(t, `Available +\d+ +\d+[MG]i +`+s.hosts[0], s.Kubectl("get", "tholehosts").Run(t))
	// The client sees the refused handshake as an alert or as a closed connection.
	assert.Contains(t, s.Talosctl(s.hosts[0], "apply-config", "--insecure", "--file", filepath.Join(s.dir, "worker.yaml")).Fail(t), "code = Unavailable")

	pod := s.fields(t, "pods", ".status.podIP", "--namespace=thole-system")[0]
	assert.Contains(t, s.inside("busybox", "wget", "-qO-", "http://"+pod+":8080/metrics").Run(t), `thole_capi_hosts{namespace="default",state="Available"} 4`)
}

// create applies the template of the release.
func (s site) create(t *testing.T, name string, workers int) {
	shared := netip.MustParseAddr(s.management).As4()
	shared[3] = 100
	generate := s.clusterctl(t, "generate", "cluster", name, "--infrastructure", "thole:"+providerVersion, "--target-namespace=default",
		"--kubernetes-version=v"+release.KubernetesVersion, "--control-plane-machine-count=1", fmt.Sprint("--worker-machine-count=", workers))
	generate.Env = append(generate.Env, "CONTROL_PLANE_ENDPOINT="+netip.AddrFrom4(shared).String())
	patches := "      strategicPatches:\n"
	objects := generate.Run(t)
	require.Equal(t, 2, strings.Count(objects, patches))
	s.Kubectl("apply", "--filename=-").With(strings.ReplaceAll(objects, patches, patches+"      - '"+localNode+"'\n")).Run(t)
}

// expectHealthy waits until a cluster has that many Machines, each with its Node, and then for "thole attach".
func (s site) expectHealthy(t *testing.T, name string, machines int) {
	t.Helper()
	await(t, func(c *assert.CollectT) {
		assert.Equal(c, slices.Repeat([]string{"Running"}, machines), s.fields(c, "machines", ".status.phase"))
		assert.Equal(c, []string{"True"}, s.fields(c, "clusters", `.status.conditions[?(@.type=="Available")].status`))
	})
	s.Command("thole", "attach", name, "--health", "--write-talosconfig", filepath.Join(s.dir, name+".talosconfig"), "--write-kubeconfig", filepath.Join(s.dir, name+".kubeconfig")).Run(t)
}

func (s site) controlPlane(t *testing.T) {
	s.create(t, first, 0)
	s.expectHealthy(t, first, 1)
}

func (s site) killManager(t *testing.T) {
	s.OnNode(s.management, "sh", "-c", `for p in /proc/[0-9]*; do grep -qszx -e --leader-elect $p/cmdline && grep -qszx capi $p/cmdline && kill -9 ${p#/proc/} && killed=yes; done; test "$killed"`).Run(t)
}

func (s site) killDuringClaim(t *testing.T) {
	free := s.fields(t, "tholehosts", ".spec.address")
	taken := s.fields(t, "machines", `.status.addresses[?(@.type=="InternalIP")].address`)
	free = slices.DeleteFunc(free, func(ip string) bool { return slices.Contains(taken, ip) })
	signal := func(signal syscall.Signal) {
		for _, ip := range free {
			require.True(t, s.Signal(ip, "agent", signal))
		}
	}
	signal(syscall.SIGSTOP)
	s.Kubectl("scale", "machinedeployment", first+"-workers", "--replicas=1").Run(t)
	harness.Eventually(t, func(c *assert.CollectT) { assert.Len(c, s.fields(c, "tholehosts", ".spec.claim.id"), 2) })
	s.killManager(t)
	claims := s.fields(t, "tholehosts", ".spec.claim.id")
	assert.Len(t, s.fields(t, "tholemachines", ".spec.providerID"), 1)
	signal(syscall.SIGCONT)

	s.expectHealthy(t, first, 2)
	assert.Equal(t, claims, s.fields(t, "tholehosts", ".spec.claim.id"))
}

func (s site) scale(t *testing.T) {
	s.Kubectl("scale", "taloscontrolplane", first+"-cp", "--replicas=3").Run(t)
	s.expectHealthy(t, first, 4)
	controlPlanes := "--selector=cluster.x-k8s.io/control-plane"
	node := s.fields(t, "machines", `.status.addresses[?(@.type=="InternalIP")].address`, controlPlanes)[0]
	members := harness.Program("talosctl", "--talosconfig", filepath.Join(s.dir, first+".talosconfig"), "--endpoints", node, "--nodes", node, "etcd", "members").Run(t)
	names := s.fields(t, "machines", `.status.addresses[?(@.type=="Hostname")].address`, controlPlanes)
	assert.Len(t, names, 3)
	for _, name := range names {
		assert.Contains(t, members, " "+name+" ")
	}
}

func (s site) move(t *testing.T) {
	dir := t.TempDir()
	s.clusterctl(t, "move", "--to-directory", dir).Run(t)
	for pattern, count := range map[string]int{"TholeHost_*": 4, "Secret_*thole-host-*": 4, "TholeMachine_*": 4, "TholeCluster_*": 1} {
		files, err := filepath.Glob(filepath.Join(dir, pattern))
		require.NoError(t, err)
		assert.Len(t, files, count, pattern)
	}
}

// rollout has no spare host, so the new machine waits for the old one's.
func (s site) rollout(t *testing.T) {
	before := s.fields(t, "machines", ".metadata.name")
	s.Kubectl("patch", "machinedeployment", first+"-workers", "--type=merge",
		`--patch={"spec": {"rollout": {"after": "`+time.Now().Add(2*time.Second).UTC().Format(time.RFC3339)+`", "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}}}}}`).Run(t)
	harness.Eventually(t, func(c *assert.CollectT) { assert.Contains(c, s.fields(c, "tholehosts", ".status.state"), "Releasing") })
	s.killManager(t)
	assert.Equal(t, []string{"true"}, s.fields(t, "tholehosts", ".spec.claim.released"))

	await(t, func(c *assert.CollectT) { assert.NotContains(c, s.fields(c, "machines", ".metadata.name"), before[3]) })
	s.expectHealthy(t, first, 4)
	assert.Equal(t, before[:3], s.fields(t, "machines", ".metadata.name")[:3])
}

// traces returns the files of a host that have one of the words.
func (s site) traces(ip string, words ...string) string {
	args := []string{"grep", "--recursive", "--files-with-matches", "--fixed-strings", "--no-messages", "--devices=skip"}
	for _, word := range words {
		args = append(args, "-e", word)
	}
	files, _ := s.OnNode(ip, append(args, "/var/lib", "/var/log", "/run", "/etc/kubernetes", "/etc/cni")...).Try()
	return files
}

func (s site) deletion(t *testing.T) {
	bundle, err := base64.StdEncoding.DecodeString(s.Kubectl("get", "secret", first+"-talos", "--output=jsonpath={.data.bundle}").Run(t))
	require.NoError(t, err)
	words := []string{first}
	for line := range strings.Lines(string(bundle)) {
		if name, value, _ := strings.Cut(strings.TrimSpace(line), ": "); slices.Contains([]string{"token", "bootstraptoken", "secret", "key"}, name) {
			words = append(words, value)
		}
	}
	require.Greater(t, len(words), 5)
	for _, ip := range s.hosts {
		s.OnNode(ip, "sh", "-c", `for dir; do mkdir -p "$dir" && echo `+first+` >"$dir/data"; done`, "sh", paths.Volumes+"/pvc", paths.Snapshots, paths.CNIConfig+"/other.d").Run(t)
		assert.Contains(t, s.traces(ip, words[1:]...), paths.State)
	}

	s.Kubectl("patch", "--namespace=thole-system", "deployment/thole-capi-manager", "--type=json",
		`--patch=[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--release-timeout=20s"}]`).Run(t)
	s.Kubectl("rollout", "status", "--namespace=thole-system", "deployment/thole-capi-manager", "--timeout=3m").Run(t)
	dead := s.fields(t, "machines", `.status.addresses[?(@.type=="InternalIP")].address`)[3]
	s.CutPower(t, dead)
	s.Kubectl("delete", "cluster", first, "--timeout=6m").Run(t)
	s.expectStates(t, "Releasing", "Available", "Available", "Available")
	s.RestorePower(t, dead)
	s.expectStates(t, "Available", "Available", "Available", "Available")
	for _, ip := range s.hosts {
		assert.Empty(t, s.traces(ip, words...), ip)
	}
}

func (s site) secondCluster(t *testing.T) {
	s.create(t, second, 1)
	s.expectHealthy(t, second, 2)
	taken := s.fields(t, "machines", `.status.addresses[?(@.type=="InternalIP")].address`)
	s.Kubectl("apply", "--filename=-").With(s.thole(taken[0], "capi", "register").Run(t)).Run(t)
	s.expectStates(t, "Claimed", "Claimed", "Available", "Available")
	assert.Contains(t, s.thole(taken[0], "capi", "unregister").Fail(t), "a machine has this host")

	free := slices.DeleteFunc(slices.Clone(s.hosts), func(ip string) bool { return slices.Contains(taken, ip) })[0]
	s.thole(free, "capi", "unregister").Run(t)
	harness.Eventually(t, func(c *assert.CollectT) { s.Talosctl(free, "version", "--insecure").Run(c) })
}
