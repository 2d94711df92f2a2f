//go:build linux

package localcluster

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tholepin/thole/internal/doctor"
	"github.com/tholepin/thole/internal/host/firewall"
	"github.com/tholepin/thole/pkg/localcluster/internal/cgroups"
	"github.com/tholepin/thole/pkg/localcluster/internal/hostnet"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
	"github.com/tholepin/thole/pkg/localcluster/internal/sandbox"
)

// StartOptions say what [Cluster.Start] starts.
type StartOptions struct {
	// Nodes are the addresses of the nodes to start; if empty, all.
	Nodes []netip.Addr
	// Timeout is [DefaultTimeout] if zero.
	Timeout time.Duration
	// Progress, if set, is told of each step. Calls do not overlap.
	Progress func(Event)
}

// Start boots the nodes that are stopped, also after the host has rebooted. If
// all of the cluster's nodes then run, it waits as [Create] did.
func (c *Cluster) Start(ctx context.Context, opts StartOptions) error {
	if err := c.start(ctx, opts); err != nil {
		return fmt.Errorf("start cluster %q: %w", c.Name(), err)
	}
	return nil
}

func (c *Cluster) start(ctx context.Context, opts StartOptions) error {
	ctx, cancel := withTimeout(ctx, opts.Timeout)
	defer cancel()

	p := &progress{report: opts.Progress}
	rec, err := c.powerOn(ctx, p, opts.Nodes)
	if err != nil {
		return err
	}
	if len(opts.Nodes) > 0 && slices.ContainsFunc(rec.Nodes, func(n inventory.Node) bool { return !n.Init.Running() }) {
		return nil // Do not wait: the started nodes may depend on those that are still stopped.
	}
	w := &waiter{progress: p, store: c.store, cluster: rec}
	w.talosconfig, _ = os.ReadFile(c.Talosconfig()) // Without it, waits are only explained less well.
	if err := w.talosAPI(ctx); err != nil || rec.Expect == nil {
		return err
	}
	kubeconfig, err := os.ReadFile(c.Kubeconfig())
	if err != nil {
		return err
	}
	return w.kubernetes(ctx, kubeconfig)
}

const startStep = "start nodes"

func networkStep(rec *inventory.Cluster) string {
	return "set up network " + rec.Network.Subnet.String()
}

// powerOn sets up the network, which a reboot of the host removes, and boots nodes.
// It returns the new record.
func (c *Cluster) powerOn(ctx context.Context, p *progress, addresses []netip.Addr) (updated *inventory.Cluster, err error) {
	err = c.withLock(ctx, func(rec *inventory.Cluster) error {
		updated = rec
		return c.bootStopped(ctx, p, rec, addresses)
	})
	return updated, err
}

// bootStopped is powerOn for a caller that holds the lock.
func (c *Cluster) bootStopped(ctx context.Context, p *progress, rec *inventory.Cluster, addresses []netip.Addr) error {
	nodes, err := nodesToBoot(rec, addresses)
	if err != nil {
		return err
	}
	if err := p.step(networkStep(rec), func() error { return setUpNetwork(ctx, p, c.store, rec) }); err != nil {
		return err
	}
	if len(nodes) == 0 {
		return startServer(ctx, c.store, rec)
	}
	return p.step(startStep, func() error { return bootAll(ctx, c.store, rec, nodes) })
}

// nodesToBoot returns the stopped nodes among those given, or among all if none is
// given. It fails if the host has lost a file that they need.
func nodesToBoot(rec *inventory.Cluster, addresses []netip.Addr) ([]*inventory.Node, error) {
	nodes, err := pick(rec, addresses...)
	if err != nil {
		return nil, err
	}
	nodes = slices.DeleteFunc(nodes, func(n *inventory.Node) bool { return n.Init.Running() })
	if len(nodes) == 0 {
		return nil, nil
	}
	return nodes, checkSharedFiles(rec)
}

func checkSharedFiles(rec *inventory.Cluster) error {
	needed := sharedFiles(rec)
	for _, m := range rec.Mounts {
		needed = append(needed, m.Host)
	}
	for _, path := range needed {
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("the nodes need a file that the cluster was created with: %w; put it back, or create the cluster again", err)
		}
	}
	return nil
}

func setUpNetwork(ctx context.Context, p *progress, store inventory.Store, rec *inventory.Cluster) error {
	if _, ok := rec.Network.ResolvConf(); !ok {
		p.emit(StepWarning, "the host names no IPv4 name server outside loopback, so nodes may not resolve names")
	}
	if err := hostnet.LoadBridgeFilter(ctx); err != nil {
		p.emit(StepWarning, "pods may not reach Services on their own node: "+err.Error())
	}
	if remedy := firewall.FirewalldRemedy(rec.Network.Subnet); remedy != "" {
		p.emit(StepWarning, "firewalld may keep the nodes from reaching each other and the internet; to allow that, run: "+remedy)
	}
	for _, finding := range doctor.ExamineForLocalClusters() {
		p.emit(StepWarning, finding.Message+"; run: "+strings.Join(finding.Commands, "; "))
	}
	if !rec.Network.Offline {
		if err := enableForwarding(ctx, store); err != nil {
			return fmt.Errorf("turn forwarding on: %w", err)
		}
	}
	return rec.Network.Up(ctx, store.Owner(rec.Name), rec.Registry)
}

// booter boots a cluster's nodes concurrently.
type booter struct {
	store      inventory.Store
	resolvConf string

	mu      sync.Mutex
	cluster *inventory.Cluster
}

func bootAll(ctx context.Context, store inventory.Store, rec *inventory.Cluster, nodes []*inventory.Node) error {
	facts, err := cgroups.Probe()
	if err != nil {
		return err
	}
	if err := startServer(ctx, store, rec); err != nil {
		return err
	}
	b := &booter{store: store, cluster: rec}
	b.resolvConf, _ = rec.Network.ResolvConf() // setUpNetwork warns if it has no real name server.
	var group errgroup.Group
	for _, node := range nodes {
		group.Go(func() error {
			if err := b.boot(ctx, node, facts); err != nil {
				return fmt.Errorf("%s: %w", node.Name, errors.Join(err, powerOff(context.WithoutCancel(ctx), *node, true)))
			}
			return nil
		})
	}
	return group.Wait()
}

func (b *booter) boot(ctx context.Context, node *inventory.Node, facts cgroups.Facts) error {
	rec := b.cluster
	// After a crash, the previous boot's link and cgroups may still exist.
	if err := powerOff(ctx, *node, true); err != nil {
		return err
	}
	plan, err := cgroups.Place(facts, "thole-"+rec.ID+"-"+node.Name)
	if err != nil {
		return err
	}
	dir := b.store.NodeDir(rec.Name, node.Name)
	pending, err := sandbox.Spawn(rec.Binary, dir)
	if err != nil {
		return err
	}
	defer pending.Close()

	b.mu.Lock()
	node.Booted, node.Init, node.Cgroups = time.Now(), pending.Process, plan
	err = b.store.Save(rec)
	index := slices.IndexFunc(rec.Nodes, func(other inventory.Node) bool { return other.Name == node.Name })
	limits := cgroups.Limits{CPUs: cgroups.ChooseCPUs(cgroups.UsableCPUs(), node.CPUs, index), Memory: node.Memory}
	b.mu.Unlock()
	if err != nil {
		return err
	}

	if err := plan.Create(ctx, node.Init.PID, limits); err != nil {
		return err
	}
	if node.Isolated {
		if err := applyIsolation(rec, *node); err != nil {
			return err
		}
	}
	if err := rec.Network.Plug(node.Link, node.Address, node.Init.PID); err != nil {
		return err
	}
	return pending.Boot(ctx, sandbox.Spec{
		Hostname:   node.Name,
		Dir:        dir,
		Address:    netip.PrefixFrom(node.Address, rec.Network.Subnet.Bits()),
		Gateway:    rec.Network.Gateway(),
		IPv6:       rec.Network.IPv6,
		ResolvConf: b.resolvConf,
		Cgroups:    plan.Groups,
		Share:      sharedFiles(rec),
		Copies:     rec.Copies,
		Mounts:     rec.Mounts,
		Private:    rec.Private,
		Limits:     limits,
		Program:    agentCommand(rec),
	})
}

func agentCommand(rec *inventory.Cluster) []string {
	command := []string{rec.Binary, "agent", "--shared-kernel", "--maintenance-from", rec.Network.MaintenanceFrom().String()}
	if rec.Bundle != "" {
		command = append(command, "--bundle", rec.Bundle)
	}
	return command
}
