package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/resources"
)

// transferTimeout is how long a snapshot may take to cross the network.
const transferTimeout = 30 * time.Minute

// Configure gives a node in maintenance mode its first config, unless it already has one of this cluster.
func (n Node) Configure(ctx context.Context, config []byte, progress Progress) error {
	return await(ctx, progress, func() (string, error) {
		switch reach, err := n.Probe(ctx); reach {
		case Configured:
			return "", nil
		case Empty:
		case Foreign:
			return "", fmt.Errorf("it has been given the config of another cluster: %w", err)
		default:
			return "its API: " + err.Error(), nil
		}
		if err := n.giveFirstConfig(ctx, true, config); err != nil && !transient(err) {
			return "", err
		}
		// A worker's API is back only once a control plane has signed its certificate.
		return "its API, with the cluster's certificate", nil
	})
}

func (n Node) giveFirstConfig(ctx context.Context, anonymous bool, config []byte) error {
	return n.callAs(ctx, anonymous, callTimeout, func(ctx context.Context, c *connection) error {
		_, err := c.ApplyConfiguration(ctx, &machine.ApplyConfigurationRequest{Data: config})
		return err
	})
}

// AwaitConfigured observes a node once its API accepts the credentials.
func (n Node) AwaitConfigured(ctx context.Context, progress Progress) (observed Observation, err error) {
	err = await(ctx, progress, func() (string, error) {
		if observed = n.Observe(ctx); observed.Reach != Configured {
			return "its API: " + cmp.Or(observed.Problem, errors.New("it has no config")).Error(), nil
		}
		return "", nil
	})
	return observed, err
}

// Snapshot opens a snapshot of etcd.
type Snapshot func(context.Context) (io.ReadCloser, error)

// Bootstrap makes a control plane the first member of etcd. With a snapshot, etcd starts from that.
func (n Node) Bootstrap(ctx context.Context, snapshot Snapshot, progress Progress) error {
	if snapshot != nil {
		progress("the upload of the snapshot")
		if err := n.call(ctx, transferTimeout, func(ctx context.Context, c *connection) error { return upload(ctx, c, snapshot) }); err != nil {
			return fmt.Errorf("upload the snapshot: %w", err)
		}
	}
	return await(ctx, progress, func() (string, error) {
		err := n.call(ctx, transferTimeout, func(ctx context.Context, c *connection) error {
			_, err := c.Bootstrap(ctx, &machine.BootstrapRequest{RecoverEtcd: snapshot != nil})
			return err
		})
		switch code := status.Code(err); {
		case snapshot != nil:
			// The node drops the upload if it fails, so a second attempt would only hide the cause.
			return "", err
		case transient(err), code == codes.FailedPrecondition:
			return "the bootstrap: " + err.Error(), nil
		case code == codes.AlreadyExists:
			// An earlier attempt has worked, and its reply was lost.
			return "", nil
		default:
			return "", err
		}
	})
}

func upload(ctx context.Context, c *connection, open Snapshot) error {
	file, err := open(ctx)
	if err != nil {
		return err
	}
	defer file.Close()
	stream, err := c.EtcdRecover(ctx)
	if err != nil {
		return err
	}
	for {
		chunk := make([]byte, 64<<10)
		size, err := file.Read(chunk)
		// If sending fails, receiving returns the reason.
		if size > 0 && stream.Send(&common.Data{Bytes: chunk[:size]}) != nil || errors.Is(err, io.EOF) {
			_, err = stream.CloseAndRecv()
			return err
		} else if err != nil {
			return err
		}
	}
}

// Snapshot writes a snapshot of etcd.
func (n Node) Snapshot(ctx context.Context, to io.Writer) error {
	return n.call(ctx, transferTimeout, func(ctx context.Context, c *connection) error {
		stream, err := c.EtcdSnapshot(ctx, &machine.EtcdSnapshotRequest{})
		return download(stream, err, to)
	})
}

func download(stream interface{ Recv() (*common.Data, error) }, err error, to io.Writer) error {
	for err == nil {
		var chunk *common.Data
		if chunk, err = stream.Recv(); err == nil {
			_, err = to.Write(chunk.GetBytes())
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// AwaitVote waits until a control plane is a voting member of etcd.
func (n Node) AwaitVote(ctx context.Context, progress Progress) error {
	return await(ctx, progress, func() (string, error) {
		switch o := n.Observe(ctx); {
		case o.Problem != nil:
			return "its API: " + o.Problem.Error(), nil
		case o.Etcd == resources.EtcdVoter:
			return "", nil
		case o.Etcd == resources.EtcdLeft || o.Etcd == resources.EtcdRemoved:
			// It joins again only in a new boot, which restarts its pods and services and not the host.
			_ = n.call(ctx, callTimeout, func(ctx context.Context, c *connection) error { // The next look tries again.
				_, err := c.Reboot(ctx, &machine.RebootRequest{})
				return err
			})
			return "a reboot, as it has left etcd", nil
		default:
			return cmp.Or(o.FirstWait, "its vote in etcd"), nil
		}
	})
}

// RestartKubelet makes a node register again: a kubelet does so only when it starts.
func (n Node) RestartKubelet(ctx context.Context) error {
	return n.call(ctx, callTimeout, func(ctx context.Context, c *connection) error {
		_, err := c.ServiceRestart(ctx, &machine.ServiceRestartRequest{Id: "kubelet"})
		return err
	})
}

// AwaitRegistration waits until a node's Kubernetes Node exists.
func (n Node) AwaitRegistration(ctx context.Context, cluster Cluster, name string, progress Progress) error {
	return await(ctx, progress, func() (string, error) {
		nodes, err := cluster.Nodes(ctx)
		if err != nil {
			return "the Kubernetes API: " + err.Error(), nil
		}
		for _, node := range nodes {
			if node.Name == name {
				return "", nil
			}
		}
		return cmp.Or(n.Observe(ctx).FirstWait, "its Node"), nil
	})
}
