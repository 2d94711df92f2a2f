//go:build e2e

package cluster

import (
	"bufio"
	"context"
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/testutil/testconfig"
	"github.com/tholepin/thole/test/e2e/harness"
)

// expectLine waits for a line from a command that does not end by itself.
func expectLine(t *testing.T, command harness.Command, want string, meanwhile func()) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	cmd := command.Cmd(ctx)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	defer cmd.Wait() //nolint:errcheck // It is killed.
	defer cancel()

	lines := bufio.NewScanner(output)
	for first := true; lines.Scan(); first = false {
		if strings.Contains(lines.Text(), want) {
			return
		}
		if first && meanwhile != nil {
			meanwhile()
		}
	}
	t.Errorf("%v never printed %q", command.Args, want)
}

func (s suite) config(t *testing.T, ip string) string {
	var resource struct{ Spec string }
	require.NoError(t, yaml.Unmarshal([]byte(s.Talosctl(ip, "get", "mc", "v1alpha1", "-o", "yaml").Run(t)), &resource))
	return resource.Spec
}

func (s suite) talosctl(t *testing.T) {
	both := s.controlPlane + "," + s.worker
	version := s.Talosctl(both, "version").Run(t)
	assert.Equal(t, 2, strings.Count(version, release.TalosTag))
	assert.Contains(t, version, s.worker)
	assert.Contains(t, s.Talosctl(s.worker, "--endpoints", s.worker, "version").Run(t), release.TalosTag)
	assert.Contains(t, s.Talosctl(s.controlPlane, "--endpoints", s.worker, "version").Fail(t), "cannot forward")

	for _, service := range []string{"apid", "containerd", "etcd", "kubelet", "machined", "trustd"} {
		assert.Regexp(t, service+` +Running +OK`, s.Talosctl(s.controlPlane, "services").Run(t))
	}
	assert.NotContains(t, s.Talosctl(s.worker, "services").Run(t), "etcd")
	assert.Contains(t, s.Talosctl(s.controlPlane, "logs", "machined").Run(t), `new static pod`)
	assert.Len(t, strings.Split(s.Talosctl(s.worker, "logs", "kubelet", "--tail", "3").Run(t), "\n"), 3)
	assert.Contains(t, s.Talosctl(s.worker, "logs", "-k", "default/client:web").Run(t), "serving")
	assert.Contains(t, s.Containers(t, s.worker), "default/client:web")
	assert.Contains(t, s.Talosctl(s.controlPlane, "inspect", "dependencies").Run(t), "APIServerConfigs")
	assert.Contains(t, s.Talosctl(s.controlPlane, "rollback").Fail(t), "there is no earlier release")
	assert.Contains(t, s.Talosctl(s.controlPlane, "meta", "delete", "10").Fail(t), "Unimplemented")
	assert.Contains(t, s.Talosctl(s.controlPlane, "bootstrap").Fail(t), "AlreadyExists")
	expectLine(t, s.Talosctl(s.worker, "events", "--tail", "-1"), "MachineStatusEvent", nil)
	expectLine(t, s.Talosctl(s.worker, "get", "nodestatus", "-w", "-o", "yaml"), "watched", func() {
		s.Kubectl("label", "node", s.workerName, "example.com/watched=yes").Run(t)
	})

	// Every type can be listed, and a worker has none of the control plane's.
	for _, typ := range strings.Fields(s.Talosctl(s.controlPlane, "get", "rd", "-o", "jsonpath={.metadata.id}").Run(t)) {
		s.Talosctl(s.controlPlane, "get", typ).Run(t)
	}
	for _, typ := range []string{
		"apiserverconfigs", "admissioncontrolconfigs", "auditpolicyconfigs", "authorizationconfigs", "controllermanagerconfigs",
		"schedulerconfigs", "bootstrapmanifestsconfigs", "extramanifestsconfigs", "manifests", "staticpods",
	} {
		assert.NotEmpty(t, s.Talosctl(s.controlPlane, "get", typ, "-o", "jsonpath={.metadata.id}").Run(t), typ)
		assert.Empty(t, s.Talosctl(s.worker, "get", typ, "-o", "jsonpath={.metadata.id}").Run(t), typ)
	}

	url := s.Spec(t, s.controlPlane, "staticpodserverstatus", "static-pod-server-status", ".url")
	assert.Contains(t, s.OnNode(s.controlPlane, "busybox", "wget", "-qO-", url).Fail(t), "401")

	before := s.config(t, s.controlPlane)
	refusal := s.Talosctl(s.controlPlane, "patch", "mc", "--patch", "cluster: {scheduler: {extraArgs: {config: /x}}}").Fail(t)
	assert.Contains(t, refusal, "cluster.scheduler.extraArgs.config")
	broken := filepath.Join(t.TempDir(), "broken.yaml")
	require.NoError(t, os.WriteFile(broken, []byte("machine:\n\ttype: worker\n"), 0o600))
	assert.Contains(t, s.Talosctl(s.controlPlane, "apply-config", "-f", broken).Fail(t), "indented with a tab")
	assert.Equal(t, before, s.config(t, s.controlPlane))
}

func (s suite) roles(t *testing.T) {
	reader, config := filepath.Join(t.TempDir(), "reader"), filepath.Join(t.TempDir(), "config.yaml")
	s.Talosctl(s.controlPlane, "config", "new", reader, "--roles", "os:reader").Run(t)
	require.NoError(t, os.WriteFile(config, []byte(s.config(t, s.worker)), 0o600))
	as := func(talosconfig, node string, args ...string) harness.Command {
		return s.Talosctl(node, append([]string{"--talosconfig", talosconfig, "--endpoints", s.controlPlane}, args...)...)
	}

	for _, node := range s.IPs {
		assert.Contains(t, as(reader, node, "get", "machinestatus").Run(t), "running")
		assert.Contains(t, as(reader, node, "apply-config", "-f", config).Fail(t), "PermissionDenied")
		for _, secret := range []string{"mc", "models", "manifests", "staticpods", "osrootsecrets", "kubeletspecs", "servicespecs", "kubernetescredentials"} {
			assert.Contains(t, as(reader, node, "get", secret).Fail(t), "PermissionDenied", secret)
		}
	}
	assert.Contains(t, as(reader, s.controlPlane, "kubeconfig", "-").Fail(t), "PermissionDenied")

	// An administrator of another cluster, who trusts this one's CA.
	foreign, err := clientconfig.Open(reader)
	require.NoError(t, err)
	admin, err := testconfig.Secrets(t).GenerateTalosAPIClientCertificateWithTTL(role.MakeSet(role.Admin), time.Hour)
	require.NoError(t, err)
	context := foreign.Contexts[foreign.Context]
	context.Crt, context.Key = base64.StdEncoding.EncodeToString(admin.Crt), base64.StdEncoding.EncodeToString(admin.Key)
	require.NoError(t, foreign.Save(reader))
	assert.NotContains(t, as(reader, s.controlPlane, "version").Fail(t), release.TalosTag)
	assert.NotContains(t, s.Talosctl(s.controlPlane, "version", "--insecure").Fail(t), release.TalosTag)
}
