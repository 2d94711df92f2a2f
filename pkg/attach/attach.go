// Package attach connects to a Talos or Thole cluster that Cluster API manages.
//
// It follows labels and references, and guesses no names but those of the two
// credential Secrets. Objects are read untyped, in whichever version the
// management cluster prefers, so it needs no provider's Go types and works with
// v1alpha3, v1beta1 and v1beta2. It only reads, and never reads the Secret that
// contains the cluster's CA keys.
//
// The folder example has a whole program.
package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/client"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/cluster/clientconfig"
)

// ErrIncomplete matches an error about an object, a field or an address that is
// missing. In a cluster that is still being built, it may yet appear.
var ErrIncomplete = errors.New("the cluster is incomplete")

// Options adjust [Open] and [Cluster.Health]. The zero value is ready to use.
type Options struct {
	// Wait makes Open try again after [ErrIncomplete], until its context ends.
	Wait bool
	// PreferIPv6 picks a machine's IPv6 address where it has both kinds.
	PreferIPv6 bool

	// Talosconfig is the text of credentials to use in place of the cluster's own.
	Talosconfig []byte
	// TalosEndpoints replace the control planes' addresses as the endpoints of the Talos client.
	TalosEndpoints []string
	// KubernetesEndpoint replaces the kubeconfig's server:
	// a host, a host and port, or a URL.
	KubernetesEndpoint string

	// HealthTimeout bounds Health, and is 5 minutes if zero.
	HealthTimeout time.Duration
	// AttemptTimeout bounds one attempt of Health, and is 3 minutes if zero.
	AttemptTimeout time.Duration
	// RetryInterval is the pause between attempts, and is 10 seconds if zero.
	RetryInterval time.Duration
	// Progress, if set, is called with what is being waited for. Its lines are meant for
	// people, not for parsing.
	Progress func(line string)
}

// Cluster is a managed cluster, as it was when it was opened.
type Cluster struct {
	Namespace, Name string
	// ControlPlanes and Workers have one address for each machine that is not left out.
	ControlPlanes, Workers []netip.Addr
	// Machines has control planes first, and includes those that are left out.
	Machines []Machine
	// Warnings say why the lists of machines may be stale or incomplete.
	Warnings []string

	Talos      *client.Client
	Kubernetes kubernetes.Interface
	// Talosconfig and Kubeconfig are the clients' credentials, each with one context.
	Talosconfig, Kubeconfig []byte

	management kubernetes.Interface
	options    Options
}

// Machine is a Machine of the cluster, or a member of a MachinePool.
type Machine struct {
	Name         string
	ControlPlane bool
	Phase        string
	// Address is not valid if the machine is left out.
	Address netip.Addr
	// Source names the object and field that Address came from.
	Source string
	// LeftOut, if not empty, says why the machine has no address, naming the object and field.
	LeftOut string
}

// Open attaches to a cluster. With an empty namespace it searches all namespaces, and
// fails if several have a cluster of that name. The caller must close the cluster.
func Open(ctx context.Context, management kubernetes.Interface, namespace, name string, options Options) (*Cluster, error) {
	options.HealthTimeout = cmp.Or(options.HealthTimeout, 5*time.Minute)
	options.AttemptTimeout = cmp.Or(options.AttemptTimeout, 3*time.Minute)
	options.RetryInterval = cmp.Or(options.RetryInterval, 10*time.Second)
	if options.Progress == nil {
		options.Progress = func(string) {}
	}
	if options.KubernetesEndpoint != "" {
		if _, err := clientconfig.ServerURL(options.KubernetesEndpoint); err != nil {
			return nil, err
		}
	}

	var last error
	for {
		c := &Cluster{Namespace: namespace, Name: name, management: management, options: options}
		_, err := c.resolve(ctx)
		switch {
		case err == nil:
			return c, nil
		case ctx.Err() != nil && last != nil:
			return nil, fmt.Errorf("%w; gave up: %w", last, ctx.Err())
		case !options.Wait || !errors.Is(err, ErrIncomplete):
			return nil, err
		}
		last = err
		options.Progress("waiting: " + err.Error())
		if !sleep(ctx, options.RetryInterval) {
			return nil, fmt.Errorf("%w; gave up: %w", last, ctx.Err())
		}
	}
}

// Close closes the Talos client.
func (c *Cluster) Close() error { return c.Talos.Close() }

// resolve fills in a new Cluster. gaps describes the machines that are missing or have
// no address.
func (c *Cluster) resolve(ctx context.Context) (gaps []string, err error) {
	objects := newReader(c.management)
	found, err := readInventory(ctx, objects, c.Namespace, c.Name)
	if err != nil {
		return nil, err
	}
	c.Namespace = found.cluster.GetNamespace()
	credentials, err := c.findTalosconfig(ctx, objects, found)
	if err != nil {
		return nil, err
	}

	// Addresses are best chosen with the Nodes, but without a kubeconfig Secret the Nodes
	// can be reached only through the Talos API. In that case addresses are first chosen
	// without them.
	err = c.connectKubernetes(ctx, objects, func() (*client.Client, error) {
		c.setMachines(found.assignAddresses(nil, c.options.PreferIPv6))
		return c.connectTalos(ctx, credentials, found)
	})
	if err != nil {
		return nil, err
	}
	nodes, err := c.listNodes(ctx)
	if err != nil {
		c.Warnings = append(c.Warnings, fmt.Sprintf("addresses were chosen without the cluster's Nodes: %v", err))
	}
	machines := found.assignAddresses(nodes, c.options.PreferIPv6)
	c.setMachines(machines)

	if found.paused() {
		c.Warnings = append(c.Warnings, fmt.Sprintf("%s is paused, so its status may be stale", found.cluster))
	}
	gaps = found.shortfalls(machines)
	c.Warnings = append(c.Warnings, gaps...)
	for _, m := range machines {
		if m.LeftOut != "" && !m.deleting {
			gaps = append(gaps, m.LeftOut)
		}
	}
	c.Talos, err = c.connectTalos(ctx, credentials, found)
	return gaps, err
}

func (c *Cluster) setMachines(machines []machine) {
	c.Machines, c.ControlPlanes, c.Workers = nil, nil, nil
	for _, m := range machines {
		c.Machines = append(c.Machines, m.Machine)
		switch {
		case m.LeftOut != "":
		case m.ControlPlane:
			c.ControlPlanes = append(c.ControlPlanes, m.Address)
		default:
			c.Workers = append(c.Workers, m.Address)
		}
	}
}

// incompleteError is an error that matches ErrIncomplete.
type incompleteError string

func (e incompleteError) Error() string      { return string(e) }
func (incompleteError) Is(target error) bool { return target == ErrIncomplete }

func incompletef(format string, args ...any) error {
	return incompleteError(fmt.Sprintf(format, args...))
}

func sleep(ctx context.Context, d time.Duration) (completed bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func texts(addresses []netip.Addr) []string {
	var all []string
	for _, addr := range addresses {
		all = append(all, addr.String())
	}
	return all
}
