//go:build e2e && long

// Package apply_test takes one cluster through its life with nothing but its cluster file.
package apply_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/cluster/apply"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

// previous is the version of the bundle that "make test-long" builds to upgrade from.
const previous = "1.33.4"

// suite has five hosts, and what the cluster file says of them.
type suite struct {
	*harness.Cluster
	dir, version string
	// roles are by host. A host with none is not in the file.
	roles [5]string
	// flags are the API server's, and kubelet the kubelet's.
	flags, kubelet string
	// These are the values of the keys of their names.
	tholeVersion, backups, workerPatches string
	storage                              storage
}

func TestAClusterFromOneFile(t *testing.T) {
	s := &suite{
		Cluster: harness.Create(t, localcluster.Options{Name: "apply", Workers: 4, NoConfig: true, Bundle: harness.Root("bin/bundle-" + previous + ".tar")}),
		dir:     t.TempDir(), version: previous, roles: [5]string{"controlplane", "controlplane", "controlplane", "worker"},
	}
	s.storage = startStorage(t, s.Gateway())
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"from nothing", s.create}, {"a second apply", s.again}, {"import", s.importFile}, {"a good change", s.goodChange}, {"a bad change", s.badChange},
		{"killed", s.killed}, {"an upgrade", s.upgrade}, {"an upgrade of Thole", s.upgradeThole}, {"a kubeconfig for a colleague", s.scopedKubeconfig},
		{"a rotation", s.rotate}, {"a worker is renamed", s.rename}, {"a worker joins and leaves", s.worker}, {"a control plane is replaced", s.replace},
		{"other roles", s.otherRoles}, {"backups", s.backUp}, {"recovery", s.recovery},
	} {
		require.True(t, t.Run(step.name, step.run))
	}
}

// thole writes the cluster file, and returns a command for it.
func (s *suite) thole(t *testing.T, args ...string) harness.Command {
	text := fmt.Sprintf(`name: test
endpoint: https://%s:6443
kubernetesVersion: %s
patches:
  # The disk may be nearly full by percentage.
  - machine: {kubelet: {extraArgs: {%s}, extraConfig: {imageGCHighThresholdPercent: 100, evictionHard: {nodefs.available: 0%%, imagefs.available: 0%%}}}}
controlPlanePatches: [{cluster: {apiServer: {extraArgs: {%s}}}}]
nodes:
`, s.IPs[0], s.version, s.kubelet, s.flags)
	for i, role := range s.roles {
		if role != "" {
			text += fmt.Sprintf("  - {address: %s, role: %s}\n", s.IPs[i], role)
		}
	}
	text += "tholeVersion: " + s.tholeVersion + "\nbackups: " + s.backups + "\nworkerPatches: " + s.workerPatches + "\n"
	path := filepath.Join(s.dir, "cluster.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return harness.Program("thole", append(args, "--file", path)...)
}

// apply must succeed, and leave nothing to do. It returns the progress.
func (s *suite) apply(t *testing.T, flags ...string) string {
	stdout, stderr, err := s.thole(t, append([]string{"apply", "--yes"}, flags...)...).Outputs()
	t.Log(stdout, "\n", stderr)
	require.NoError(t, err)
	assert.Contains(t, s.thole(t, "plan").Run(t), "Nothing to do")
	return stderr
}

func (s *suite) plan(t *testing.T, wantStatus int, flags ...string) string {
	stdout, stderr, err := s.thole(t, append([]string{"plan"}, flags...)...).Outputs()
	var exit *exec.ExitError
	require.ErrorAs(t, err, &exit, stdout)
	require.Equal(t, wantStatus, exit.ExitCode(), stdout+stderr)
	return stdout + stderr
}

// killAt starts a command, and kills it when it has printed a text. meanwhile runs just before.
func (s *suite) killAt(t *testing.T, text string, meanwhile func(), args ...string) {
	cmd := s.thole(t, args...).Cmd(t.Context())
	progress, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	var seen []string
	for lines := bufio.NewScanner(progress); lines.Scan(); {
		if seen = append(seen, lines.Text()); strings.Contains(lines.Text(), text) {
			meanwhile()
			require.NoError(t, cmd.Process.Kill())
			require.Error(t, cmd.Wait())
			return
		}
	}
	require.Fail(t, "it never printed "+text, strings.Join(seen, "\n"))
}

func (s *suite) name(host int) string { return s.Nodes()[host].Name }

func (s *suite) kubernetesNodes(t *testing.T, selector string) []string {
	return strings.Fields(s.Kubectl("get", "nodes", "--selector", selector, "-o", "jsonpath={.items[*].metadata.name}").Run(t))
}

func (s *suite) etcdMembers(t *testing.T) string {
	return s.Talosctl(s.IPs[0], "etcd", "members").Run(t)
}

func (s *suite) create(t *testing.T) {
	assert.Contains(t, s.plan(t, 2), "would start a new cluster")
	assert.Contains(t, s.thole(t, "apply").With("no\n").Fail(t), "nothing was changed")
	assert.NoFileExists(t, filepath.Join(s.dir, "secrets.yaml"))

	s.killAt(t, s.IPs[1]+"): configure", func() {}, "apply", "--yes")
	s.apply(t)
	s.useCredentials(t)
	assert.Len(t, s.kubernetesNodes(t, ""), 4)
	s.Kubectl("create", "secret", "generic", "kept", "--from-literal=a=b").Run(t)
}

// useCredentials gives the harness's clients those beside the cluster file.
func (s *suite) useCredentials(t *testing.T) {
	for name, path := range map[string]string{"talosconfig": s.Talosconfig(), "kubeconfig": s.Kubeconfig(), "secrets.yaml": filepath.Join(t.TempDir(), "copy")} {
		info, err := os.Stat(filepath.Join(s.dir, name))
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o600), info.Mode())
		text, err := os.ReadFile(filepath.Join(s.dir, name))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, text, 0o600))
	}
}

func (s *suite) again(t *testing.T) {
	before := s.Talosctl(s.IPs[0], "get", "configevents").Run(t)
	s.apply(t)
	assert.Equal(t, before, s.Talosctl(s.IPs[0], "get", "configevents").Run(t))

	var status apply.Status
	require.NoError(t, json.Unmarshal([]byte(s.thole(t, "status", "-o", "json").Run(t)), &status))
	require.Len(t, status.Nodes, 4)
	assert.Equal(t, "worker "+previous+" healthy none", fmt.Sprintf("%s %s %s %s", status.Nodes[3].Role, status.Nodes[3].Kubernetes, status.Nodes[3].Health, status.Nodes[3].Drift))

	// A copy of the file has no secrets beside it.
	elsewhere := *s
	elsewhere.dir = t.TempDir()
	assert.Contains(t, elsewhere.thole(t, "apply", "--yes").Fail(t), "already has a config")
	assert.NoFileExists(t, filepath.Join(elsewhere.dir, "secrets.yaml"))
	harness.Program("talosctl", "gen", "secrets", "--output-file", filepath.Join(elsewhere.dir, "secrets.yaml")).Run(t)
	assert.Regexp(t, `line 9: .* another cluster`, elsewhere.plan(t, 1))
}

func (s *suite) importFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cluster.yaml")
	s.Command("thole", "import", "--file", path).Run(t)
	assert.Contains(t, harness.Program("thole", "plan", "--file", path).Run(t), "Nothing to do")
	assert.Contains(t, s.Command("thole", "import", "--file", path).Fail(t), "exists")
}

func (s *suite) goodChange(t *testing.T) {
	s.flags = "max-requests-inflight: '500'"
	plan := s.plan(t, 2)
	assert.Equal(t, 1, strings.Count(plan, "max-requests-inflight"), plan)
	assert.Contains(t, plan, "Would restart: kube-apiserver")
	configured := *s.Cluster
	configured.IPs = s.IPs[:4]
	configured.ExpectWritesThroughout(t, func() { s.apply(t) })
}

func (s *suite) badChange(t *testing.T) {
	good := s.flags
	defer func() { s.flags = good }()
	s.flags = "etcd-servers: a"
	assert.Contains(t, s.plan(t, 1), "--etcd-servers cannot be set")

	s.flags = "max-requests-inflight: '-1'"
	output := s.thole(t, "apply", "--yes").Fail(t)
	assert.Contains(t, output, "was rolled back after a change to --max-requests-inflight")
	assert.Regexp(t, `have their earlier config: .*`+s.IPs[0]+".*"+s.IPs[1]+".*"+s.IPs[2], output)
	for _, ip := range s.IPs[1:3] {
		assert.NotContains(t, s.Talosctl(ip, "get", "configevents").Run(t), "rolled back")
	}
	s.flags = good
	assert.Contains(t, s.thole(t, "plan").Run(t), "Nothing to do")
}

func (s *suite) killed(t *testing.T) {
	s.kubelet = "v: '1'"
	s.killAt(t, s.IPs[1]+"): change the config", func() {
		assert.Contains(t, s.thole(t, "apply", "--yes").Fail(t), "another apply is running")
	}, "apply", "--yes")
	assert.NotContains(t, s.apply(t), s.IPs[0]+"): change the config")
}

func (s *suite) upgrade(t *testing.T) {
	s.version = "1.35.0"
	assert.Regexp(t, `line 3: .* would skip a minor version`, s.plan(t, 1))

	s.version = release.KubernetesVersion
	s.Load(t, harness.Root("bin/bundle.tar"))
	progress := s.apply(t)
	assert.Less(t, strings.Index(progress, "save a snapshot"), strings.Index(progress, "upgrade the API server"))
	assert.Less(t, strings.LastIndex(progress, "upgrade the API server"), strings.Index(progress, "change the config"))
	versions := strings.Fields(s.Kubectl("get", "nodes", "-o", "jsonpath={.items[*].status.nodeInfo.kubeletVersion}").Run(t))
	assert.Equal(t, []string{"v" + s.version}, slices.Compact(versions))
}

// rename leaves a Node with the worker's address behind: first by hand, and then through the file.
func (s *suite) rename(t *testing.T) {
	const patch = `{apiVersion: v1alpha1, kind: HostnameConfig, auto: "off", hostname: renamed}`
	identity := s.Spec(t, s.IPs[3], "identity", "local", ".nodeId")
	s.Patch(t, s.IPs[3], patch)
	harness.Eventually(t, func(c *assert.CollectT) { s.Kubectl("get", "node", "renamed").Run(c) })
	for _, step := range [][2]string{{"[" + patch + "]", "renamed"}, {"", s.name(3)}} {
		s.workerPatches = step[0]
		s.apply(t, "--prune")
		assert.Equal(t, step[1:], s.kubernetesNodes(t, "!node-role.kubernetes.io/control-plane"))
	}
	assert.Equal(t, identity, s.Spec(t, s.IPs[3], "identity", "local", ".nodeId"), "a reset gives a node another")
}

func (s *suite) worker(t *testing.T) {
	s.roles[4] = "worker"
	s.apply(t)
	s.Kubectl("create", "deployment", "held", "--image", release.ToolboxImage, "--", "sh", "-c", "trap exit TERM; sleep 3600 & wait").Run(t)
	s.Kubectl("patch", "deployment", "held", "-p", `{"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "`+s.name(4)+`"}}}}}`).Run(t)
	s.Kubectl("rollout", "status", "deployment", "held").Run(t)
	s.Kubectl("create", "pdb", "keeper", "--selector", "app=held", "--min-available", "1").Run(t)

	s.roles[4] = ""
	assert.Contains(t, s.thole(t, "apply", "--yes").Run(t), "is not in the file")
	assert.Contains(t, s.thole(t, "apply", "--yes", "--prune", "--drain-timeout", "5s").Fail(t), "keeper")
	assert.Empty(t, s.Kubectl("get", "node", s.name(4), "-o", "jsonpath={.spec.unschedulable}").Run(t))

	s.Kubectl("delete", "pdb", "keeper").Run(t)
	s.apply(t, "--prune")
	assert.NotContains(t, s.kubernetesNodes(t, ""), s.name(4))
	s.awaitEmpty(t, 4)
}

func (s *suite) awaitEmpty(t *testing.T, host int) {
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, s.Talosctl(s.IPs[host], "get", "machinestatus", "--insecure").Run(t), "maintenance")
	})
}

func (s *suite) replace(t *testing.T) {
	s.CutPower(t, s.IPs[2])
	assert.Contains(t, s.thole(t, "apply", "--yes").Fail(t), s.IPs[2]+") does not answer")
	s.Kubectl("wait", "--for=condition=Ready=Unknown", "--timeout="+harness.Patience.String(), "node/"+s.name(2)).Run(t)

	s.roles[2], s.roles[4] = "", "controlplane"
	s.apply(t, "--prune")
	assert.NotContains(t, s.etcdMembers(t), s.IPs[2]+":")
	assert.Contains(t, s.etcdMembers(t), s.IPs[4]+":")
}

func (s *suite) otherRoles(t *testing.T) {
	s.roles[3], s.roles[4] = "controlplane", "worker"
	s.apply(t)
	assert.Equal(t, []string{s.name(4)}, s.kubernetesNodes(t, "!node-role.kubernetes.io/control-plane"))
	assert.NotContains(t, s.etcdMembers(t), s.IPs[4]+":")
	assert.Contains(t, s.etcdMembers(t), s.IPs[3]+":")
}
