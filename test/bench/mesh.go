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

// meshThroughput sends from the worker to the control plane through stock wireguard-go, and then
// through the mesh. They cannot take turns, because the mesh would carry the other's packets.
func meshThroughput(ctx context.Context, c *cluster) ([]figure, error) {
	stock, err := stockThroughput(ctx, c)
	if err != nil {
		return nil, err
	}
	if err := c.patchAll(ctx, `machine: {network: {kubespan: {enabled: true}}}`); err != nil {
		return nil, err
	}
	own, err := measure(ctx, route{mesh, c.Nodes()[1], c.Nodes()[0], constants.KubeSpanLinkName})
	return append(stock, own...), err
}

func (c *cluster) patchAll(ctx context.Context, patch string) error {
	var addresses []string
	for _, node := range c.Nodes() {
		addresses = append(addresses, node.Address.String())
	}
	return command(ctx, talosctl, "patch", "mc", "--talosconfig", c.Talosconfig(), "--nodes", strings.Join(addresses, ","), "--patch", patch)
}

func stockThroughput(ctx context.Context, c *cluster) (_ []figure, err error) {
	program, pathErr := filepath.Abs(stockProgram)
	first, firstErr := wgtypes.GeneratePrivateKey()
	second, secondErr := wgtypes.GeneratePrivateKey()
	if err := errors.Join(pathErr, firstErr, secondErr); err != nil {
		return nil, err
	}
	nodes, ends, keys := c.Nodes(), c.Nodes(), []wgtypes.Key{first, second}
	for i, node := range nodes {
		ends[i].Address = netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)})
		run := func(script string) error {
			return c.Exec(context.WithoutCancel(ctx), node.Address, localcluster.Command{Args: []string{"sh", "-ec", script, program, stockLink, ends[i].Address.String()}})
		}
		// The program ends when its link is deleted.
		defer func() { err = errors.Join(err, run(`ip link delete "$1"`)) }()
		if err := run(`"$0" "$1"; ip address add "$2/24" dev "$1"; ip link set "$1" up`); err != nil {
			return nil, err
		}
		peer := keys[1-i].PublicKey()
		if err := configureStock(ctx, node, fmt.Sprintf("private_key=%x\nlisten_port=%d\npublic_key=%x\nallowed_ip=192.0.2.0/24\nendpoint=%s\n",
			keys[i][:], stockPort, peer[:], netip.AddrPortFrom(nodes[1-i].Address, stockPort))); err != nil {
			return nil, err
		}
	}
	return measure(ctx, route{stockMesh, ends[1], ends[0], stockLink})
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
