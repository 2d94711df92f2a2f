//go:build e2e && long && linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/tholepin/thole/pkg/localcluster"
)

const (
	stockMesh = "wireguard_go"
	// stockProgram is upstream's, from the module that the agent imports.
	stockProgram = ".cache/programs/wireguard-go"
	stockLink    = "stock"
	stockPort    = 51900
)

func (c *cluster) patchAll(ctx context.Context, patch string) error {
	var addresses []string
	for _, node := range c.Nodes() {
		addresses = append(addresses, node.Address.String())
	}
	return command(ctx, talosctl, "patch", "mc", "--talosconfig", c.Talosconfig(), "--nodes", strings.Join(addresses, ","), "--patch", patch)
}

// meshThroughput sends from the control plane to the worker, through stock wireguard-go and the mesh
// in turn. The stock tunnel has the mesh's firewall mark and link-local addresses, or the mesh would
// carry its packets.
func meshThroughput(ctx context.Context, c *cluster) (_ []figure, err error) {
	program, pathErr := filepath.Abs(stockProgram)
	first, firstErr := wgtypes.GeneratePrivateKey()
	second, secondErr := wgtypes.GeneratePrivateKey()
	if err := errors.Join(pathErr, firstErr, secondErr); err != nil {
		return nil, err
	}
	nodes, ends, keys := c.Nodes(), c.Nodes(), []wgtypes.Key{first, second}
	for i, node := range nodes {
		ends[i].Address = netip.AddrFrom4([4]byte{169, 254, 2, byte(i + 1)})
		run := func(script string) error {
			return c.Exec(context.WithoutCancel(ctx), node.Address, localcluster.Command{Args: []string{"sh", "-ec", script, program, stockLink, ends[i].Address.String()}})
		}
		// The program ends when its link is deleted.
		defer func() { err = errors.Join(err, run(`ip link delete "$1"`)) }()
		if err := run(`"$0" "$1"; ip address add "$2/24" dev "$1"; ip link set "$1" up`); err != nil {
			return nil, err
		}
		peer := keys[1-i].PublicKey()
		if err := configureStock(ctx, node, fmt.Sprintf("private_key=%x\nlisten_port=%d\nfwmark=%d\npublic_key=%x\nallowed_ip=169.254.2.0/24\nendpoint=%s\n",
			keys[i][:], stockPort, constants.KubeSpanDefaultFirewallMark, peer[:], netip.AddrPortFrom(nodes[1-i].Address, stockPort))); err != nil {
			return nil, err
		}
	}
	if err := c.patchAll(ctx, `machine: {network: {kubespan: {enabled: true}}}`); err != nil {
		return nil, err
	}
	// The control plane sends the most on the connections that are older than the mesh.
	return measure(ctx, route{stockMesh, ends[0], ends[1], stockLink}, route{mesh, nodes[0], nodes[1], constants.KubeSpanLinkName})
}

// configureStock speaks the protocol of the wg tool.
func configureStock(ctx context.Context, node localcluster.Node, settings string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", inside(node, "/run/wireguard/"+stockLink+".sock"))
	if err != nil {
		return err
	}
	defer conn.Close()
	const success = "errno=0\n"
	answer := make([]byte, len(success))
	if _, err = io.WriteString(conn, "set=1\n"+settings+"\n"); err == nil {
		_, err = io.ReadFull(conn, answer)
	}
	if string(answer) != success {
		return errors.Join(fmt.Errorf("configure wireguard-go: it answers %q", answer), err)
	}
	return nil
}
