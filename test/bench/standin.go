//go:build e2e && long && linux

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/vishvananda/netlink"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/release"
)

const (
	containerdSocket = "/run/containerd/containerd.sock"
	podNetwork       = "10.244.0.0/16"

	// restartDelay is systemd's default. The kubelet's packaged unit waits for ten seconds.
	restartDelay = 100 * time.Millisecond

	requestPipe, replyPipe = "/run/systemctl-request", "/run/systemctl-reply"
)

// systemctl is a script that forwards kubeadm's commands for the kubelet, and succeeds for all
// others.
const systemctl = `#!/bin/sh
case "$1 $2" in
"start kubelet" | "restart kubelet" | "stop kubelet")
	echo "$1" >` + requestPipe + `
	read -r _ <` + replyPipe + `
	;;
esac
`

// kubeletUnit is the command of kubeadm's packaged drop-in.
const kubeletUnit = `. /var/lib/kubelet/kubeadm-flags.env
exec kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf \
	--config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS`

// containerdConfig differs from the default only in what the host lacks.
const containerdConfig = `version = 3
[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = "` + release.PauseImage + `"
[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = %t
disable_apparmor = %t
disable_hugetlb_controller = %t
`

const bridgeConfig = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [
	{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": %q, "dataDir": "/run/cni-ipam"}},
	{"type": "portmap", "capabilities": {"portMappings": true}}
]}`

// standIn runs in a node in the agent's place, and does what a distribution does
// for kubeadm: it installs the programs, sets up the pod network, and keeps
// containerd and the kubelet running.
func standIn() error {
	if err := errors.Join(installPrograms(), routePods()); err != nil {
		return err
	}
	requests, requestsErr := openPipe(requestPipe)
	replies, repliesErr := openPipe(replyPipe)
	if err := errors.Join(requestsErr, repliesErr); err != nil {
		return err
	}
	supervise("containerd", "exec containerd")

	// A local node counts as started once this port is open.
	listener, err := net.Listen("tcp", fmt.Sprint(":", constants.ApidPort))
	if err != nil {
		return err
	}
	defer listener.Close()

	stopKubelet := func() {}
	if files.Exists("/var/lib/kubelet/config.yaml") {
		if err := poll(context.Background(), "containerd", func(ctx context.Context) error { return accepts(ctx, containerdSocket) }); err != nil {
			return err
		}
		stopKubelet = supervise("kubelet", kubeletUnit)
	}
	lines := bufio.NewScanner(requests)
	for lines.Scan() {
		stopKubelet()
		if lines.Text() != "stop" {
			stopKubelet = supervise("kubelet", kubeletUnit)
		}
		if _, err := replies.WriteString("\n"); err != nil {
			return err
		}
	}
	return lines.Err()
}

// openPipe opens a named pipe for both reading and writing, so that no open blocks and no read gets
// EOF.
func openPipe(path string) (*os.File, error) {
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		return nil, fmt.Errorf("make %s: %w", path, err)
	}
	return os.OpenFile(path, os.O_RDWR, 0)
}

// supervise keeps a script running until stop is called, which waits for its end.
func supervise(name, script string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for ok := true; ok; ok = reconcile.Pause(ctx, restartDelay) == nil {
			cmd := exec.CommandContext(ctx, "sh", "-c", "exec >>/var/log/"+name+".log 2>&1\n"+script)
			cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
			log.Printf("%s ended: %v", name, cmd.Run())
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

func installPrograms() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	programs, err := filepath.Glob(filepath.Join(filepath.Dir(self), libexec, "*"))
	for _, dir := range []string{"/usr/local/sbin", paths.CNIPlugins} {
		err = errors.Join(err, os.MkdirAll(dir, 0o755))
		for _, program := range programs {
			// The CNI plugin would hide iproute2's program.
			if link := filepath.Join(dir, filepath.Base(program)); link != "/usr/local/sbin/bridge" && !files.Exists(link) {
				err = errors.Join(err, os.Symlink(program, link))
			}
		}
	}
	return errors.Join(err,
		put("/usr/local/sbin/systemctl", systemctl, 0o755),
		put("/etc/containerd/config.toml", fmt.Sprintf(containerdConfig, !probe.CanLowerOOMScore(), !probe.AppArmor(), !probe.HugeTLB()), 0o644))
}

// routePods gives the node x.y.z.N the pods 10.244.N.0/24, and routes to those of the others.
func routePods() error {
	link, err := netlink.LinkByName("eth0")
	if err != nil {
		return fmt.Errorf("find eth0: %w", err)
	}
	addresses, err := netlink.AddrList(link, netlink.FAMILY_V4)
	if err != nil || len(addresses) != 1 {
		return errors.Join(errors.New("eth0 does not have one IPv4 address"), err)
	}
	own := addresses[0].IP.To4()
	podsOf := func(n byte) *net.IPNet { return &net.IPNet{IP: net.IPv4(10, 244, n, 0), Mask: net.CIDRMask(24, 32)} }

	const firstNode = 2
	for n := byte(firstNode); n < firstNode+haControlPlanes+haWorkers; n++ {
		if n != own[3] {
			err = errors.Join(err, netlink.RouteReplace(&netlink.Route{Dst: podsOf(n), Gw: net.IPv4(own[0], own[1], own[2], n)}))
		}
	}
	return errors.Join(err,
		os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0),
		put(paths.CNIConfig+"/10-pods.conflist", fmt.Sprintf(bridgeConfig, podsOf(own[3])), 0o644))
}

// put does not sync, which would count against kubeadm after a power cut.
func put(path, text string, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(text), mode)
}
