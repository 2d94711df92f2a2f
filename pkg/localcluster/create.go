//go:build linux

package localcluster

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/pkg/localcluster/internal/bringup"
	"github.com/tholepin/thole/pkg/localcluster/internal/hostnet"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
)

// Create makes a cluster and waits until it is ready: until its Nodes are Ready
// and kube-proxy and CoreDNS run, as far as its config has them. With
// [Options.NoConfig] it waits until each node's API listens.
//
// If the cluster does not come up, the error's text has the root cause and the
// relevant log lines, and the cluster is destroyed. With [Options.Keep] it is
// returned along with the error instead.
func Create(ctx context.Context, opts Options) (*Cluster, error) {
	c, err := create(ctx, opts)
	if err != nil {
		err = fmt.Errorf("create cluster %q: %w", opts.Name, err)
	}
	return c, err
}

func create(ctx context.Context, opts Options) (*Cluster, error) {
	opts, err := opts.complete()
	if err != nil {
		return nil, err
	}
	if opts.NetworkPolicies {
		patch := fmt.Sprintf("cluster: {inlineManifests: [{name: %s, contents: %q}]}", config.NetworkPoliciesName, config.NetworkPoliciesManifest)
		opts.ControlPlanePatches = append(slices.Clone(opts.ControlPlanePatches), patch)
	}
	patches, err := bringup.LoadPatches(opts.Patches, opts.ControlPlanePatches, opts.WorkerPatches)
	if err != nil {
		return nil, err
	}
	if patches.Addons, err = chooseAddons(opts); err != nil {
		return nil, err
	}
	ctx, cancel := withTimeout(ctx, opts.Timeout)
	defer cancel()

	c, err := reserve(ctx, opts, patches)
	if err != nil {
		return nil, err
	}
	p := &progress{report: opts.Progress}
	if err = c.build(ctx, p, opts, patches); err == nil || opts.Keep {
		return c, err
	}
	cleanUp := p.step("clean up", func() error {
		if err := c.Destroy(context.WithoutCancel(ctx)); !errors.Is(err, ErrNotFound) {
			return err
		}
		return nil
	})
	return nil, errors.Join(err, cleanUp)
}

// reserve takes a name and a subnet, and writes the first record.
func reserve(ctx context.Context, opts Options, patches bringup.Patches) (*Cluster, error) {
	id := make([]byte, 3)
	_, _ = rand.Read(id) // It never fails.
	rec := &inventory.Cluster{Name: opts.Name, ID: hex.EncodeToString(id), Created: time.Now(), Private: opts.Private}
	if err := needRoot(); err != nil {
		return nil, err
	}
	store, err := openStore()
	if err != nil {
		return nil, err
	}
	var saved *inventory.Cluster
	if opts.From != "" {
		save, err := loadSave(store.Saves(), opts.From)
		if err != nil {
			return nil, err
		}
		saved = &save.Cluster
		inherit(rec, &opts, saved)
	}
	if err := findFiles(rec, opts); err != nil {
		return nil, err
	}
	if err := checkSharedFiles(rec); err != nil {
		return nil, err
	}
	if err := findPrograms(ctx, rec, !opts.NoConfig && !patches.ReplaceCNI()); err != nil {
		return nil, err
	}
	unlock, err := store.Lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()

	others, err := store.List()
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(others, func(other *inventory.Cluster) bool { return other.Name == rec.Name }) {
		return nil, ErrExists
	}
	// A destroy empties the folder, so it must not be someone else's.
	if err := store.Forget(rec.Name); err != nil {
		return nil, err
	}
	if _, err := os.Lstat(store.Dir(rec.Name)); err == nil {
		return nil, fmt.Errorf("%s exists and is no cluster; move it away or choose another name", store.Dir(rec.Name))
	}
	if err := layOut(rec, opts, patches, saved, others); err != nil {
		return nil, err
	}
	if err := choosePorts(ctx, rec, opts, others); err != nil {
		return nil, err
	}
	if err := store.Save(rec); err != nil {
		return nil, errors.Join(err, store.Forget(rec.Name))
	}
	return &Cluster{store: store, initial: rec}, nil
}

// inherit gives a new cluster what the one that was saved had of the host.
func inherit(rec *inventory.Cluster, opts *Options, saved *inventory.Cluster) {
	rec.Mounts, rec.Private, opts.Offline = saved.Mounts, rec.Private || saved.Private, opts.Offline || saved.Network.Offline
	// The save has the images, so the file is needed only for nodes that are added.
	if opts.Bundle == "" && files.Exists(saved.Bundle) {
		opts.Bundle = saved.Bundle
	}
}

// layOut gives a record its network and nodes. saved is nil unless the cluster is made from a save.
func layOut(rec *inventory.Cluster, opts Options, patches bringup.Patches, saved *inventory.Cluster, others []*inventory.Cluster) (err error) {
	if saved != nil && !opts.CIDR.IsValid() {
		// At its own addresses, a save comes up sooner.
		rec.Network, err = planNetwork(rec.ID, saved.Network.Subnet, opts.Offline, others)
	}
	if err != nil || !rec.Network.Subnet.IsValid() {
		if rec.Network, err = planNetwork(rec.ID, opts.CIDR, opts.Offline, others); err != nil {
			return err
		}
	}
	if saved != nil {
		rec.Nodes, err = moveNodes(saved, rec.Network)
		return err
	}
	rec.Network.IPv6 = patches.NeedIPv6()
	rec.Nodes = inventory.Nodes(rec.Name, rec.Network, opts.ControlPlanes, opts.Workers)
	for i := range rec.Nodes {
		opts.Limits.applyTo(&rec.Nodes[i])
	}
	_, err = bringup.PlaceAddons(rec, patches.Addons)
	return err
}

func planNetwork(id string, want netip.Prefix, offline bool, others []*inventory.Cluster) (hostnet.Network, error) {
	routes, mtu, err := hostnet.ReadRoutes()
	if err != nil {
		return hostnet.Network{}, err
	}
	if offline {
		mtu = hostnet.EthernetMTU
	}
	var taken []hostnet.Use
	for _, other := range others {
		taken = append(taken, hostnet.Use{Subnet: other.Network.Subnet, By: fmt.Sprintf("cluster %q", other.Name)})
	}
	subnet, err := hostnet.ChooseSubnet(want, append(taken, routes...))
	return hostnet.Network{Bridge: "thole" + id, Subnet: subnet, MTU: mtu, Offline: offline}, err
}

// build boots and configures a reserved cluster, and waits until it is ready.
func (c *Cluster) build(ctx context.Context, p *progress, opts Options, patches bringup.Patches) error {
	generate := sync.OnceValues(func() (bringup.Configs, error) { return bringup.Generate(c.initial, opts.KubernetesVersion, patches) })
	if !opts.NoConfig && opts.From == "" {
		go generate() //nolint:errcheck // Keys are slow to make, so start now; the second call reads the result.
	}
	if err := c.store.MakeClientDir(c.Name()); err != nil {
		return err
	}
	if opts.From != "" {
		return c.restore(ctx, p, opts.From, opts.Limits)
	}
	rec, err := c.firstBoot(ctx, p, realMachines{c})
	if err != nil {
		return err
	}
	w := &waiter{progress: p, store: c.store, cluster: rec}
	if err := w.talosAPI(ctx); err != nil || opts.NoConfig {
		return err
	}

	var configs bringup.Configs
	err = p.step("generate configs", func() (err error) {
		if configs, err = generate(); err != nil {
			return err
		}
		w.talosconfig = configs.Talosconfig
		return errors.Join(files.Write(c.store.WorkerConfig(c.Name()), configs.Worker, files.Private), c.store.WriteCredentials(c.Name(), c.Talosconfig(), configs.Talosconfig))
	})
	if err != nil {
		return err
	}
	if err := w.apply(ctx, configs.Of); err != nil {
		return err
	}
	if err := w.await(ctx, "bootstrap etcd", w.api(rec.Nodes[0]).Bootstrap); err != nil {
		return err
	}
	kubeconfig, err := w.kubeconfig(ctx, rec.Nodes[0])
	if err != nil {
		return err
	}
	rec.Expect = &configs.Expect
	err = c.withLock(ctx, func(current *inventory.Cluster) error {
		if err := c.store.WriteCredentials(c.Name(), c.Kubeconfig(), kubeconfig); err != nil {
			return err
		}
		current.Expect = rec.Expect
		return c.store.Save(current)
	})
	if err != nil {
		return err
	}
	return w.kubernetes(ctx, kubeconfig, patches.Addons...)
}
