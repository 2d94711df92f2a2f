//go:build linux

package localcluster

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/tholepin/thole/internal/host/nft"
	"github.com/tholepin/thole/pkg/localcluster/internal/hostnet"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
	"github.com/tholepin/thole/pkg/localcluster/internal/sandbox"
)

// isolationTable is in the node's own network namespace.
const isolationTable = "thole-isolated"

// Isolate drops all packets between each of the given nodes and every other node, until [Cluster.Heal].
// That outlasts a stop. The host still reaches all of them.
func (c *Cluster) Isolate(ctx context.Context, nodes ...netip.Addr) error {
	err := errors.New("no node is given")
	if len(nodes) > 0 {
		err = c.setIsolated(ctx, nodes, true)
	}
	if err != nil {
		return fmt.Errorf("isolate nodes of cluster %q: %w", c.Name(), err)
	}
	return nil
}

// Heal undoes [Cluster.Isolate] for the given nodes, or for all if none is given.
func (c *Cluster) Heal(ctx context.Context, nodes ...netip.Addr) error {
	if err := c.setIsolated(ctx, nodes, false); err != nil {
		return fmt.Errorf("heal cluster %q: %w", c.Name(), err)
	}
	return nil
}

func (c *Cluster) setIsolated(ctx context.Context, addresses []netip.Addr, isolated bool) error {
	return c.withLock(ctx, func(rec *inventory.Cluster) error {
		nodes, err := pick(rec, addresses...)
		if err != nil {
			return err
		}
		for _, node := range nodes {
			node.Isolated = isolated
		}
		err = c.store.Save(rec)
		for _, node := range nodes {
			if problem := applyIsolation(rec, *node); problem != nil && !errors.Is(problem, sandbox.ErrStopped) {
				err = errors.Join(err, fmt.Errorf("%s: %w", node.Name, problem))
			}
		}
		return err
	})
}

func applyIsolation(rec *inventory.Cluster, node inventory.Node) error {
	return node.Init.Inside([]string{"net"}, func() error {
		if !node.Isolated {
			return nft.Remove(isolationTable)
		}
		return nft.Isolation{Link: hostnet.NodeLink, Subnet: rec.Network.Subnet, Gateway: rec.Network.Gateway()}.Write(isolationTable)
	})
}
