//go:build linux

package bringup

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/resources"
)

// callTimeout bounds one attempt, so that a hung one is made again.
const callTimeout = 30 * time.Second

// NotYet is an error that says why a step must be tried again.
type NotYet string

func (n NotYet) Error() string { return string(n) }

// Node is the Talos API of one node. Every call makes a new connection: the
// node changes certificates as it comes up, and gRPC would back off for seconds.
type Node struct {
	Endpoint netip.AddrPort
	// Talosconfig is nil until the cluster has one.
	Talosconfig []byte
}

// Listening returns NotYet unless the API's port is open.
func (n Node) Listening(ctx context.Context) error {
	dialer := net.Dialer{Timeout: 2 * time.Second}
	conn, err := dialer.DialContext(ctx, "tcp", n.Endpoint.String())
	if err != nil {
		return NotYet("its API is not listening")
	}
	return conn.Close()
}

// Apply gives a node in maintenance mode its config, and returns the warnings.
func (n Node) Apply(ctx context.Context, config []byte) (warnings []string, err error) {
	err = n.call(ctx, false, func(ctx context.Context, c *client.Client) error {
		reply, err := c.ApplyConfiguration(ctx, &machineapi.ApplyConfigurationRequest{Data: config, Mode: machineapi.ApplyConfigurationRequest_AUTO})
		for _, message := range reply.GetMessages() {
			warnings = append(warnings, message.GetWarnings()...)
		}
		return err
	})
	if transient(err) && n.configured(ctx) {
		return nil, nil // An earlier attempt worked, and its reply was lost.
	}
	return warnings, classify(err)
}

func (n Node) configured(ctx context.Context) bool {
	return n.call(ctx, true, func(ctx context.Context, c *client.Client) error {
		_, err := c.Version(ctx)
		return err
	}) == nil
}

// Bootstrap starts etcd on the first control plane.
func (n Node) Bootstrap(ctx context.Context) error {
	err := n.call(ctx, true, func(ctx context.Context, c *client.Client) error {
		return c.Bootstrap(ctx, &machineapi.BootstrapRequest{})
	})
	if client.StatusCode(err) == codes.AlreadyExists {
		return nil
	}
	return classify(err)
}

// Kubeconfig fetches an administrator's kubeconfig.
func (n Node) Kubeconfig(ctx context.Context) (kubeconfig []byte, err error) {
	err = n.call(ctx, true, func(ctx context.Context, c *client.Client) error {
		kubeconfig, err = c.Kubeconfig(ctx)
		return err
	})
	return kubeconfig, classify(err)
}

// Waits returns what the node is waiting for, root cause first.
func (n Node) Waits(ctx context.Context) ([]resources.Wait, error) {
	return list(ctx, n, resources.Waits)
}

// Moments returns the steps of the node's start.
func (n Node) Moments(ctx context.Context) ([]resources.Moment, error) {
	return list(ctx, n, resources.Moments)
}

// list reads a node's resources of one kind. It falls back to a call without credentials,
// for a node in maintenance mode.
func list[S any](ctx context.Context, n Node, kind resources.Kind[S]) ([]S, error) {
	var specs []S
	read := func(ctx context.Context, c *client.Client) error {
		found, err := c.COSI.List(ctx, kind.Pointer())
		for _, res := range found.Items {
			if spec := resources.SpecOf[S](res); spec != nil {
				specs = append(specs, *spec)
			}
		}
		return err
	}
	if n.Talosconfig != nil && n.call(ctx, true, read) == nil {
		return specs, nil
	}
	err := n.call(ctx, false, read)
	return specs, err
}

func (n Node) call(ctx context.Context, authenticated bool, f func(context.Context, *client.Client) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	// A node in maintenance mode has a throwaway certificate, and is on our own bridge.
	credentials := client.WithTLSConfig(&tls.Config{InsecureSkipVerify: true})
	if authenticated {
		talosconfig, err := clientconfig.FromBytes(n.Talosconfig)
		if err != nil {
			return errors.New("parse the cluster's talosconfig: it is malformed") // The cause may quote a key.
		}
		credentials = client.WithConfig(talosconfig)
	}
	c, err := client.New(ctx, credentials, client.WithEndpoints(n.Endpoint.String()), client.WithGRPCDialOptions(grpc.WithNoProxy()))
	if err != nil {
		return fmt.Errorf("connect to %s: %w", n.Endpoint, err)
	}
	defer c.Close()
	return f(ctx, c)
}

func transient(err error) bool {
	switch client.StatusCode(err) {
	case codes.Unavailable, codes.FailedPrecondition, codes.DeadlineExceeded, codes.Canceled:
		return true
	default:
		return false
	}
}

// classify strips gRPC's wrapping from an error, and makes it a NotYet if a retry may work.
func classify(err error) error {
	var s *status.Status
	if err != nil {
		s = client.Status(err)
	}
	switch {
	case s == nil:
		return err
	case transient(err):
		return NotYet(s.Message())
	}
	return errors.New(s.Message())
}
