//go:build e2e && vm

package vm_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
	"github.com/tholepin/thole/test/vm"
)

// bareHostScript makes an administrator who is not root, with the key on standard input, and turns the firewall on.
const bareHostScript = `useradd --create-home --password '*' admin; mkdir /home/admin/.ssh; cat >/home/admin/.ssh/authorized_keys
echo 'admin ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/admin
ufw allow ssh; ufw --force enable; systemctl start ssh`

// bareHost is a VM with an sshd, and a cluster file that has it as the worker of a local control plane.
type bareHost struct {
	host
	dir, bundle string
}

// TestSSH has "thole apply" install a host that lacks Thole, and then upgrade it with no SSH.
func TestSSH(t *testing.T) {
	m := vm.Launch(t, vm.Options{})
	c := harness.Create(t, localcluster.Options{Name: "ssh", NoConfig: true})
	m.Attach(t, c)
	b := bareHost{host: host{Machine: m, cluster: c, ip: m.Address.String()}, dir: t.TempDir(), bundle: workerBundle(t)}

	// OpenSSH reads no variable that names its config, so a script of its name passes one.
	ssh, err := exec.LookPath("ssh")
	require.NoError(t, err)
	b.write(t, "ssh", fmt.Sprintf("#!/bin/sh\nexec %s -F %s/config \"$@\"\n", ssh, b.dir))
	b.write(t, "config", fmt.Sprintf("Host bare\n HostName %s\n IdentityFile %[2]s/key\n UserKnownHostsFile %[2]s/known_hosts\n", b.ip, b.dir))
	harness.Command{Args: []string{"ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", b.dir + "/key"}}.Run(t)
	key, err := os.ReadFile(b.dir + "/key.pub")
	require.NoError(t, err)
	m.Shell(bareHostScript).With(string(key)).Run(t)

	require.True(t, b.step(t, "an unknown host key", b.unknownKey))
	require.True(t, b.step(t, "doctor refuses", b.refused))
	require.True(t, b.step(t, "install", b.installPackage))
	b.step(t, "upgrade", b.upgrade)
}

func (b bareHost) write(t *testing.T, name, text string) {
	require.NoError(t, os.WriteFile(filepath.Join(b.dir, name), []byte(text), 0o700))
}

// client writes the cluster file with some more lines, and returns a command for it.
func (b bareHost) client(t *testing.T, more string, args ...string) harness.Command {
	b.write(t, "cluster.yaml", fmt.Sprintf(`name: ssh
endpoint: https://%[1]s:6443
kubernetesVersion: %s
controlPlanePatches: [{%s}]
nodes:
  - {address: %[1]s, role: controlplane}
  - {address: %[4]s, role: worker, ssh: admin@bare}
%s
`, b.cluster.IPs[0], release.KubernetesVersion, fullDisk, b.ip, more))
	command := harness.Program("thole", append(args, "--file", b.dir+"/cluster.yaml")...)
	command.Env = []string{"PATH=" + b.dir + ":" + os.Getenv("PATH")}
	return command
}

func (b bareHost) unknownKey(t *testing.T) {
	assert.Contains(t, b.client(t, "", "plan").Fail(t), "Host key verification failed")
	b.write(t, "known_hosts", b.ip+" "+b.Command("cat", "/etc/ssh/ssh_host_ed25519_key.pub").Run(t)+"\n")
	assert.Contains(t, b.client(t, "", "plan").Fail(t), "Thole would first be installed, over SSH")
}

// refused sends the client's own program, to a host that has no runc.
func (b bareHost) refused(t *testing.T) {
	b.Shell("mv /usr/sbin/runc /root").Run(t)
	assert.Contains(t, b.client(t, "", "apply", "--yes").Fail(t), "install the package runc or crun")
	assert.NotContains(t, b.Shell("mv /root/runc /usr/sbin; find /usr/local /etc /var/lib -iname '*thole*'").Run(t), "thole")
	assert.NoFileExists(t, b.dir+"/secrets.yaml", "no node is configured before every host has passed")
}

func (b bareHost) installPackage(t *testing.T) {
	install := fmt.Sprintf("install: {release: %s, bundle: %s, flags: [--open-firewall]}", harness.Root("bin/thole.deb"), b.bundle)
	stdout, stderr, err := b.client(t, install, "apply", "--yes").Outputs()
	t.Log(stdout, "\n", stderr)
	require.NoError(t, err)
	assert.Contains(t, stderr, "Nothing was found that keeps this host from being a node")
	assert.NotContains(t, b.Command("cat", "/etc/thole/agent.yaml").Run(t), "maintenance-from")

	b.Command("systemctl", "stop", "ssh").Run(t)
	assert.Contains(t, b.client(t, install, "plan").Run(t), "Nothing to do")
	for name, path := range map[string]string{"talosconfig": b.cluster.Talosconfig(), "kubeconfig": b.cluster.Kubeconfig()} {
		harness.Command{Args: []string{"cp", filepath.Join(b.dir, name), path}}.Run(t)
	}
}

func (b bareHost) upgrade(t *testing.T) {
	const broken = "v98.0.0"
	for _, bundle := range []string{harness.BrokenRelease(t, broken, "exit 3"), harness.NextRelease(t)} {
		b.cluster.Load(t, bundle)
		b.cluster.ImportImages(t, b.ip, bundle)
	}
	pods := b.Command("pidof", "kubelet", "kube-proxy")
	before := pods.Run(t)
	assert.Contains(t, b.cluster.Talosctl(b.ip, "upgrade", "--image", release.Image(broken)).Fail(t), "did not pass its trial")
	b.cluster.Settled(t, b.ip)

	b.client(t, "tholeVersion: "+harness.NextVersion, "apply", "--yes").Run(t)
	b.Command("systemctl", "restart", "thole").Run(t)
	assert.Regexp(t, "^/var/lib/thole/releases/", b.Shell("readlink /proc/$(systemctl show --value --property=MainPID thole)/exe").Run(t))
	assert.Equal(t, before, pods.Run(t))
	assert.NotContains(t, b.Command("dpkg", "--verify", "thole").Run(t), "/usr/")

	b.cluster.Settled(t, b.ip)
	b.thole(t, "uninstall", "--yes")
	b.Command("test", "-e", "/var/lib/thole").Fail(t)
}
