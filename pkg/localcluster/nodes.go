//go:build linux

package localcluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	talosclient "github.com/siderolabs/talos/pkg/machinery/client/config"

	"github.com/tholepin/thole/internal/cluster/clientconfig"
	"github.com/tholepin/thole/internal/cluster/member"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
)

// drainTime is how long the pods of a node that is removed have to leave it.
const drainTime = 2 * time.Minute

// AddOptions describe a node to add.
type AddOptions struct {
	ControlPlane bool
	// Limits are, where zero, those of the node whose config it takes.
	Limits Limits
	// Timeout is [DefaultTimeout] if zero.
	Timeout time.Duration
	// Progress, if set, is told of each step. Calls do not overlap.
	Progress func(Event)
}

// Add joins a new node to a running cluster, and waits until it is ready. It takes the config of
// the first node of its role as that is now, or else the one that [Create] made for the role. In a
// cluster that was made with [Options.NoConfig], it stays in maintenance mode. A node that does
// not come up stays, for [Cluster.Remove].
func (c *Cluster) Add(ctx context.Context, opts AddOptions) (Node, error) {
	ctx, cancel := withTimeout(ctx, opts.Timeout)
	defer cancel()
	node, err := c.add(ctx, &progress{report: opts.Progress}, opts)
	if err != nil {
		err = fmt.Errorf("add a node to cluster %q: %w", c.Name(), err)
	}
	return describe(node), err
}

func (c *Cluster) add(ctx context.Context, p *progress, opts AddOptions) (node inventory.Node, err error) {
	var text []byte
	w := &waiter{progress: p, store: c.store}
	err = c.withLock(ctx, func(rec *inventory.Cluster) error {
		if !slices.ContainsFunc(rec.Nodes, func(n inventory.Node) bool { return n.ControlPlane && n.Init.Running() }) {
			return errors.New("no control plane runs; start the cluster first")
		}
		model := cmp.Or(rec.First(opts.ControlPlane), &inventory.Node{})
		if rec.Expect != nil {
			if text, err = c.configLike(*model); err != nil {
				return err
			}
		}
		added, err := rec.NextNode(opts.ControlPlane)
		if err = errors.Join(err, opts.Limits.check(), checkSharedFiles(rec), c.store.CheckNoMounts(rec.Name)); err != nil {
			return err
		}
		added.CPUs, added.Memory = model.CPUs, model.Memory
		opts.Limits.applyTo(&added)
		rec.Insert(added)
		// A removal that was cut off may have left a disk of that name.
		if err := errors.Join(os.RemoveAll(c.store.NodeDir(rec.Name, added.Name)), c.store.Save(rec)); err != nil {
			return err
		}
		node = added
		if rec.Bundle != "" {
			if _, err := c.giveImages(ctx, p, rec, []inventory.Node{added}); err != nil {
				return err
			}
		}
		err = c.bootStopped(ctx, p, rec, []netip.Addr{added.Address})
		// The other nodes may be stopped or cut off.
		alone := *rec
		alone.Nodes = slices.DeleteFunc(slices.Clone(rec.Nodes), func(n inventory.Node) bool { return n.Name != added.Name })
		node, w.cluster = alone.Nodes[0], &alone
		return errors.Join(err, c.updateEndpoints(rec))
	})
	if err != nil {
		return node, err
	}
	w.talosconfig, _ = os.ReadFile(c.Talosconfig()) // Without it, waits are only explained less well.
	if err := w.talosAPI(ctx); err != nil || text == nil {
		return node, err
	}
	return node, c.join(ctx, w, node, text)
}

func (c *Cluster) join(ctx context.Context, w *waiter, node inventory.Node, text []byte) error {
	if err := w.apply(ctx, func(inventory.Node) []byte { return text }); err != nil {
		return err
	}
	if node.ControlPlane {
		api, err := c.member(node)
		if err == nil {
			err = w.step("join etcd", func() error { return api.AwaitVote(ctx, w.waiting) })
		}
		if err != nil {
			return err
		}
	}
	kubeconfig, err := os.ReadFile(c.Kubeconfig())
	if err != nil {
		return err
	}
	return w.newNode(ctx, kubeconfig, node)
}

// configLike returns the config for a node like the given one, which is zero for a cluster's first worker.
func (c *Cluster) configLike(model inventory.Node) ([]byte, error) {
	if model.Name == "" {
		text, err := os.ReadFile(c.store.WorkerConfig(c.Name()))
		if err != nil {
			return nil, errors.New("it has no worker to take a config from; create it again with one")
		}
		return text, nil
	}
	text, err := readConfig(c.store.NodeDir(c.Name(), model.Name))
	if err != nil || text == nil {
		return nil, errors.Join(fmt.Errorf("%s has no config to give", model.Name), err)
	}
	if loaded, _ := config.LoadStored(text); loaded != nil && loaded.Model.Hostname != "" {
		return nil, fmt.Errorf("the config of %s has a host name, which two nodes cannot share", model.Name)
	}
	return text, nil
}

// RemoveOptions say how [Cluster.Remove] waits.
type RemoveOptions struct {
	// Timeout is [DefaultTimeout] if zero.
	Timeout time.Duration
	// Progress, if set, is told of each step. Calls do not overlap.
	Progress func(Event)
}

// Remove drains a node, takes it out of etcd and Kubernetes, and deletes its disk with the volumes
// on it. One that is stopped or cut off is not drained. The first control plane is the cluster's
// endpoint, and cannot be removed. If a removal is cut off, run it again.
func (c *Cluster) Remove(ctx context.Context, node netip.Addr, opts RemoveOptions) error {
	ctx, cancel := withTimeout(ctx, opts.Timeout)
	defer cancel()
	err := c.withLock(ctx, func(rec *inventory.Cluster) error { return c.remove(ctx, &progress{report: opts.Progress}, rec, node) })
	if err != nil {
		return fmt.Errorf("remove %s from cluster %q: %w", node, c.Name(), err)
	}
	return nil
}

func (c *Cluster) remove(ctx context.Context, p *progress, rec *inventory.Cluster, address netip.Addr) error {
	picked, err := pick(rec, address)
	if err = errors.Join(err, c.store.CheckNoMounts(rec.Name)); err != nil {
		return err
	}
	node := *picked[0]
	if node.Name == rec.Nodes[0].Name {
		return errors.New("the first control plane is the cluster's endpoint; remove another, or destroy the cluster")
	}
	rec.Nodes = slices.DeleteFunc(rec.Nodes, func(n inventory.Node) bool { return n.Name == node.Name })
	if rec.Expect != nil {
		err = c.leave(ctx, p, rec, node)
	}
	if err != nil {
		return err
	}
	return p.step("delete the disk", func() error {
		if err := powerOff(ctx, node, true); err != nil {
			return err
		}
		return errors.Join(c.store.Save(rec), os.RemoveAll(c.store.NodeDir(rec.Name, node.Name)), c.updateEndpoints(rec))
	})
}

// leave takes a node out of the cluster of the other nodes.
func (c *Cluster) leave(ctx context.Context, p *progress, others *inventory.Cluster, node inventory.Node) error {
	api, err := c.member(node)
	if err != nil {
		return err
	}
	reach, _ := api.Probe(ctx)
	removal := member.Removal{
		Node: api, Answers: reach == member.Configured && !node.Isolated, DrainTimeout: drainTime,
		Stop: member.Step{Name: "stop", Run: func(ctx context.Context, _ member.Progress) error { return powerOff(ctx, node, false) }},
	}
	for _, other := range others.Nodes {
		if other.ControlPlane && other.Init.Running() && !other.Isolated {
			removal.Servers = append(removal.Servers, member.Node{Address: other.Address, Credentials: api.Credentials})
		}
	}

	objects, err := removal.Servers.Nodes(ctx)
	if err != nil {
		return fmt.Errorf("reach Kubernetes: %w; start or heal the control planes first", err)
	}
	if i := slices.IndexFunc(objects, func(o kube.Node) bool { return o.Name == node.Name || slices.Contains(o.Addresses, node.Address) }); i >= 0 {
		removal.Object = &objects[i]
	}
	members, err := removal.Servers.EtcdMembers(ctx)
	if err != nil {
		return fmt.Errorf("list etcd's members: %w", err)
	}
	if i := slices.IndexFunc(members, func(m member.EtcdMember) bool { return slices.Contains(m.Addresses, node.Address) }); i >= 0 {
		removal.EtcdMember = &members[i]
	}

	for _, step := range removal.Steps() {
		if err := p.step(step.Name, func() error { return step.Run(ctx, p.waiting) }); err != nil {
			return err
		}
	}
	return nil
}

// member returns the Talos API of a node, with the cluster's talosconfig.
func (c *Cluster) member(node inventory.Node) (member.Node, error) {
	talosconfig, err := c.readTalosconfig()
	if err != nil {
		return member.Node{}, err
	}
	credentials, err := member.CredentialsOf(talosconfig.Contexts[talosconfig.Context])
	return member.Node{Address: node.Address, Credentials: credentials}, err
}

func (c *Cluster) readTalosconfig() (*talosclient.Config, error) {
	text, err := os.ReadFile(c.Talosconfig())
	if err != nil {
		return nil, err
	}
	talosconfig, err := clientconfig.ReadTalosconfig(text)
	if err == nil && talosconfig.Contexts[talosconfig.Context] == nil {
		err = errors.New("it has no current context")
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", c.Talosconfig(), err)
	}
	return talosconfig, nil
}

// updateEndpoints makes the control planes the talosconfig's endpoints.
func (c *Cluster) updateEndpoints(rec *inventory.Cluster) error {
	if rec.Expect == nil || !files.Exists(c.Talosconfig()) {
		return nil
	}
	talosconfig, err := c.readTalosconfig()
	if err != nil {
		return err
	}
	talosconfig.Contexts[talosconfig.Context].Endpoints = rec.Endpoints()
	text, err := talosconfig.Bytes()
	if err != nil {
		return err
	}
	return c.store.WriteCredentials(c.Name(), c.Talosconfig(), text)
}
