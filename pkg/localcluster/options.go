//go:build linux

package localcluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/tholepin/thole/internal/bundle"
	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster/internal/hostnet"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
)

// DefaultTimeout is how long [Create] and [Cluster.Start] take at most, unless told otherwise.
const DefaultTimeout = 10 * time.Minute

// Options describe a cluster to create. Only Name and Binary are required.
type Options struct {
	// Name is up to 40 lower-case letters, digits and hyphens.
	Name string
	// Binary is the path of the thole program that the nodes run.
	Binary string
	// Bundle is the path of an image bundle that every node imports.
	Bundle string

	// From names a save, whose nodes and data the cluster gets. It then takes no option about nodes'
	// configs or their number. It also gets the save's bundle and mounts unless others are given, and
	// stays offline and private if that was.
	From string

	// ControlPlanes is 1 if zero.
	ControlPlanes int
	// Workers may be zero, and then pods run on the control planes.
	Workers int

	// CIDR is the nodes' subnet; if zero, the first free /24 from 10.5.0.0.
	CIDR netip.Prefix
	// Offline gives the nodes no route off this machine.
	Offline bool

	Ports  []Port
	Mounts []Mount
	// Private hides from the nodes the host's disks, and all its folders but /etc, /opt and those with its programs.
	Private bool
	// Registry gives the cluster a registry; see [Cluster.Registry]. RegistryPort does too, at that
	// port instead of the first free one from 5001.
	Registry     bool
	RegistryPort uint16
	// Limits are those of each node.
	Limits Limits

	// NoConfig leaves the nodes in maintenance mode, in which they take a config
	// from root and from the user who ran sudo.
	NoConfig bool
	// KubernetesVersion is, if empty, the one in Bundle, or else Thole's default.
	KubernetesVersion string
	// NetworkPolicies has the built-in pod network enforce them.
	NetworkPolicies bool
	// Addons are any of "storage", "loadbalancer", "metrics" and "ingress", which brings the load
	// balancer with it. That gives out addresses near the end of the nodes' subnet, or those of
	// "loadbalancer=FIRST-LAST". [Create] waits until the add-ons' pods are ready.
	Addons []string
	// Patches apply to every node's config. ControlPlanePatches and WorkerPatches
	// then apply to one role. Each is a Talos config patch, inline or as "@file".
	Patches, ControlPlanePatches, WorkerPatches []string

	// Timeout is [DefaultTimeout] if zero.
	Timeout time.Duration
	// Keep leaves a cluster that did not come up in place.
	Keep bool
	// Progress, if set, is told of each step. Calls do not overlap.
	Progress func(Event)
}

var (
	// The length leaves room for "-controlplane-999" in a host name.
	namePattern    = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$`)
	savePattern    = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,63}$`)
	versionPattern = regexp.MustCompile(`^v?\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?$`)
)

func checkName(name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("cluster name %q: use up to 40 lower-case letters, digits and inner hyphens", name)
	}
	return nil
}

// complete checks the options and fills in their defaults.
func (o Options) complete() (Options, error) {
	configured := o.KubernetesVersion != "" || o.NetworkPolicies || len(o.Addons)+len(o.Patches)+len(o.ControlPlanePatches)+len(o.WorkerPatches) > 0
	if o.From != "" && (configured || o.NoConfig || o.ControlPlanes != 0 || o.Workers != 0) {
		return o, errors.New("a cluster from a save has that save's nodes and configs; leave out their number, patches, add-ons and the like")
	}
	o.ControlPlanes = cmp.Or(o.ControlPlanes, 1)
	o.KubernetesVersion = cmp.Or(o.KubernetesVersion, bundle.DefaultKubernetes(o.Bundle))

	switch {
	case o.Binary == "":
		return o, errors.New("the path of the thole binary is not set")
	case o.ControlPlanes < 0 || o.Workers < 0:
		return o, errors.New("a number of nodes is negative")
	case o.ControlPlanes > hostnet.MaxNodes-o.Workers:
		return o, fmt.Errorf("a cluster has at most %d nodes", hostnet.MaxNodes)
	case o.Timeout < 0:
		return o, errors.New("the timeout is negative")
	case o.NoConfig && configured:
		return o, errors.New("patches, add-ons, network policies and a Kubernetes version have no effect on nodes that get no config")
	case !versionPattern.MatchString(o.KubernetesVersion):
		return o, fmt.Errorf("version %q of Kubernetes: write it like %s", o.KubernetesVersion, release.DefaultKubernetes())
	}
	subnet := cmp.Or(o.CIDR, netip.MustParsePrefix("10.5.0.0/24"))
	return o, errors.Join(checkName(o.Name), o.Limits.check(), hostnet.CheckSubnet(subnet, o.ControlPlanes+o.Workers))
}

// findFiles records where the files are that the nodes take from the host.
func findFiles(rec *inventory.Cluster, o Options) (err error) {
	if rec.Binary, err = resolve(o.Binary); err != nil {
		return fmt.Errorf("find the thole binary: %w", err)
	}
	if o.Bundle != "" {
		if rec.Bundle, err = resolve(o.Bundle); err != nil {
			return fmt.Errorf("find the bundle: %w", err)
		}
	}
	for _, dir := range command.ShippedDirs(rec.Binary) {
		if _, err := os.Stat(dir); err == nil {
			rec.Libexec = append(rec.Libexec, dir)
		}
	}
	if len(o.Mounts) > 0 {
		rec.Mounts, err = findMounts(o.Mounts)
	}
	return cmp.Or(err, checkCovered(rec))
}

// findPrograms returns an error for each program that the nodes would lack. It searches
// the system's PATH, which the nodes have whatever the caller's is.
func findPrograms(ctx context.Context, rec *inventory.Cluster, needPlugins bool) error {
	runtime, err := probe.FindRuntime(ctx, rec.Binary, command.SystemPath)
	rec.Containerd = runtime.Containerd
	if dir, pluginsErr := runtime.CNIPlugins(); dir == paths.CNIPlugins {
		for _, name := range probe.CNIPluginNames {
			rec.Copies = append(rec.Copies, filepath.Join(dir, name))
		}
	} else if needPlugins {
		err = errors.Join(err, pluginsErr)
	}
	return err
}

// resolve returns the real path of a regular file.
func resolve(path string) (string, error) {
	resolved, err := realPath(path)
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(resolved); err != nil || !info.Mode().IsRegular() {
		return "", cmp.Or(err, fmt.Errorf("%s is not a regular file", path))
	}
	return resolved, nil
}

// sharedFiles returns what a node needs from the host.
func sharedFiles(rec *inventory.Cluster) []string {
	return slices.DeleteFunc(append([]string{rec.Binary, rec.Bundle}, rec.Libexec...), func(p string) bool { return p == "" })
}
