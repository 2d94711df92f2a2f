//go:build e2e

package config

import (
	"bufio"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/testutil/testconfig"
	"github.com/tholepin/thole/test/e2e/harness"
)

// listen opens a port of the host that only this cluster's nodes reach.
func (s suite) listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", s.Gateway().String()+":0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func (s suite) hostChanges(t *testing.T) {
	s.OnNode(s.ip, "sh", "-c", "echo first >/etc/example.conf").Run(t)
	look := s.OnNode(s.ip, "sh", "-c", "cat /proc/sys/net/core/somaxconn /etc/example.conf /var/example/new /var/lib/kubelet/seccomp/profiles/audit.json 2>/dev/null; true")
	before, logs := look.Run(t), s.listen(t)

	_, warnings, err := s.Talosctl(s.ip, "patch", "mc", "--patch", `
machine:
  sysctls: {net.core.somaxconn: "4242", vm.swappiness: "1"}
  files:
    - {op: append, path: /etc/example.conf, content: "second\n"}
    - {op: create, path: /var/example/new, content: "new\n", permissions: 0o644}
  seccompProfiles: [{name: audit.json, value: {defaultAction: SCMP_ACT_LOG}}]
  logging: {destinations: [{endpoint: "tcp://`+logs.Addr().String()+`", format: json_lines, extraTags: {site: lab}}]}`).Outputs()
	require.NoError(t, err, warnings)
	assert.Regexp(t, `machine.sysctls.vm.swappiness.*skipped`, warnings)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, "4242\nfirst\nsecond\nnew\n"+`{"defaultAction":"SCMP_ACT_LOG"}`, look.Run(t))
	})

	conn, err := logs.Accept()
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
	s.Patch(t, s.ip, "machine: {sysctls: {$patch: delete}, files: {$patch: delete}, seccompProfiles: {$patch: delete}}")
	line, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(t, err)
	assert.Regexp(t, `"site":"lab".*"talos-service":"`, line)

	s.Patch(t, s.ip, "machine: {logging: {$patch: delete}}")
	harness.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, before, look.Run(t)) })
	s.OnNode(s.ip, "test", "!", "-e", "/var/example").Run(t)
}

// registry pulls from a mirror that has a private CA and asks for a login.
func (s suite) registry(t *testing.T) {
	authority := testconfig.Secrets(t).Certs.K8s
	ca, err := pki.ParseCA(authority)
	require.NoError(t, err)
	issued, err := ca.Issue(pki.Request{CommonName: "registry", Hosts: []string{s.Gateway().String()}, Server: true, Lifetime: time.Hour}, time.Now())
	require.NoError(t, err)
	pair, err := tls.X509KeyPair(issued, issued)
	require.NoError(t, err)

	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := &httptest.Server{Listener: s.listen(t), TLS: &tls.Config{Certificates: []tls.Certificate{pair}}, Config: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if user, password, _ := r.BasicAuth(); user != "ci" || password != `p"w` {
				w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			images.ServeHTTP(w, r)
		}),
	}}
	server.StartTLS()
	defer server.Close()
	host := server.Listener.Addr().String()

	reference, err := name.ParseReference(host + "/team/app:1")
	require.NoError(t, err)
	require.NoError(t, remote.Write(reference, harness.GreetingImage(t, "pulled"),
		remote.WithAuth(&authn.Basic{Username: "ci", Password: `p"w`}), remote.WithTransport(server.Client().Transport)))

	containerd := s.PIDs(t, s.ip, "containerd")
	s.Patch(t, s.ip, fmt.Sprintf(`
machine:
  registries:
    mirrors: {example.org: {endpoints: ["https://%s"], skipFallback: true}}
    config: {%[1]q: {auth: {username: ci, password: 'p"w'}, tls: {ca: %s}}}
  baseRuntimeSpecOverrides: {process: {rlimits: [{type: RLIMIT_NOFILE, hard: 1234, soft: 1234}]}}
  files:
    - op: create
      path: /etc/cri/conf.d/20-customization.part
      content: |
        [plugins."io.containerd.cri.v1.runtime"]
          max_container_log_line_size = 4321`, host, base64.StdEncoding.EncodeToString(authority.Crt)))
	harness.Eventually(t, func(t *assert.CollectT) { assert.NotEqual(t, containerd, s.PIDs(t, s.ip, "containerd")) })
	s.Settled(t, s.ip)

	s.ExpectGreeting(t, "example.org/team/app:1", "pulled")
	s.WebPod(t, "limited", s.name)
	assert.Equal(t, "1234", s.Kubectl("exec", "limited", "--", "sh", "-c", "ulimit -n").Run(t))
	assert.Contains(t, s.Talosctl(s.ip, "logs", "containerd").Run(t), "4321")
}

func (s suite) machinePods(t *testing.T) {
	pod := func(name, extra, volumes string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {hostNetwork: true, terminationGracePeriodSeconds: 1, volumes: [%s],
			containers: [{name: main, image: %q, command: [sleep, infinity], %s}]}}`, name, volumes, release.ToolboxImage, extra)
	}
	// Only the kubelet knows that the first is invalid. The second mounts a path
	// that Talos keeps a file at.
	s.Patch(t, s.ip, strings.ReplaceAll("machine: {pods: ["+pod("invalid", "imagePullPolicy: Sometimes", "")+", "+
		pod("valid", "volumeMounts: [{name: kc, mountPath: /kc}]", "{name: kc, hostPath: {path: /var/lib/example/kubeconfig}}")+"]}\n"+
		"cluster: {scheduler: {extraArgs: {v: '1'}}}", "\t", " "))
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, s.Containers(t, s.ip), "default/valid-"+s.name+":main")
		assert.Contains(t, s.Kubectl("-n", "kube-system", "get", "pod", "kube-scheduler-"+s.name, "-o", "yaml").Run(t), "--v=1")
	})
	assert.NotContains(t, s.Containers(t, s.ip), "default/invalid-"+s.name+":main")

	s.Patch(t, s.ip, "machine: {pods: {$patch: delete}}")
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.NotContains(t, s.Containers(t, s.ip), "default/valid-"+s.name+":main")
	})
	assert.Regexp(t, `removed static pod.*"default-valid", "version": "1"`, s.Talosctl(s.ip, "logs", "machined").Run(t))
}

func (s suite) dryRunAndTry(t *testing.T) {
	active := s.Talosctl(s.ip, "get", "mc", "v1alpha1", "-o", "jsonpath={.spec}")
	before := active.Run(t)
	_, diff, err := s.Talosctl(s.ip, "patch", "mc", "--dry-run", "--patch",
		"{machine: {token: abcdef.hiddenhiddenhide}, cluster: {controllerManager: {extraArgs: {v: '3'}}}}").Outputs()
	require.NoError(t, err, diff)
	assert.Contains(t, diff, "Would restart: kube-controller-manager\n")
	assert.Regexp(t, `\+ +token: <secret`, diff)
	assert.NotContains(t, diff, "hiddenhidden")
	assert.Equal(t, before, active.Run(t))

	s.Talosctl(s.ip, "patch", "mc", "--mode", "try", "--timeout", "5s", "--patch", "machine: {nodeLabels: {tried: yes}}").Run(t)
	label := s.Kubectl("get", "node", s.name, "-o", "jsonpath={.metadata.labels.tried}")
	harness.Eventually(t, func(t *assert.CollectT) { assert.NotEmpty(t, label.Run(t)) })
	s.OnNode(s.ip, "grep", "tried", "/var/lib/thole/state/config.yaml").Fail(t)
	harness.Eventually(t, func(t *assert.CollectT) { assert.Empty(t, label.Run(t)) })
	assert.Equal(t, before, active.Run(t))
}

func (s suite) editWithReboot(t *testing.T) {
	boot := s.Spec(t, s.ip, "boots", "current", ".id")
	edit := s.Talosctl(s.ip, "edit", "mc", "--mode", "reboot")
	edit.Env = append(edit.Env, "TALOS_EDITOR=sed -i s/exclude-from-external-load-balancers/edited/")
	edit.Run(t)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.NotEqual(t, boot, s.Spec(t, s.ip, "boots", "current", ".id"))
		assert.Contains(t, s.Kubectl("get", "node", s.name, "--show-labels").Run(t), "node.kubernetes.io/edited")
	})
}

// becomingWorker is refused on the only control plane, as are other changes with no way back.
func (s suite) becomingWorker(t *testing.T) {
	active := s.Talosctl(s.ip, "get", "mc", "-o", "jsonpath={.spec}")
	before, dir := active.Run(t), t.TempDir()
	running, secrets := filepath.Join(dir, "running.yaml"), filepath.Join(dir, "secrets.yaml")
	require.NoError(t, os.WriteFile(running, []byte(before), 0o600))
	harness.Program("talosctl", "gen", "secrets", "--from-controlplane-config", running, "--output-file", secrets).Run(t)
	own := harness.Program("talosctl", "gen", "config", "first", "https://"+s.ip+":6443", "--kubernetes-version", release.KubernetesVersion,
		"--with-secrets", secrets, "--output-types", "worker", "--output", "-").Run(t)

	for _, test := range []struct{ text, want string }{
		{own, `machine.type \(line \d+\): .*talosctl etcd leave`},
		{string(testconfig.Text(t, machine.TypeWorker)), `machine.ca \(line \d+\): .*another cluster`},
		{strings.ReplaceAll(before, "10.96.0.0/12", s.Gateway().String()+"/16"), `serviceSubnets\[0\] \(line \d+\): .* takes ` + s.ip},
	} {
		for _, mode := range []string{"--mode=auto", "--mode=staged", "--mode=try", "--mode=reboot", "--dry-run"} {
			assert.Regexp(t, test.want, s.Talosctl(s.ip, "apply-config", mode, "--file", "/dev/stdin").With(test.text).Fail(t), mode)
		}
	}
	assert.Equal(t, before, active.Run(t))
	s.Settled(t, s.ip)
}
