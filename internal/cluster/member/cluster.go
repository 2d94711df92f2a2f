package member

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/protobuf/types/known/emptypb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/cluster/clientconfig"
	"github.com/tholepin/thole/internal/cluster/replies"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

// Cluster is the control planes through which etcd and Kubernetes are reached. Each request
// goes to the first that serves it.
type Cluster []Node

func firstServing[T any](c Cluster, ask func(Node) (T, error)) (result T, err error) {
	err = errors.New("no control plane answers")
	for _, node := range c {
		if result, err = ask(node); err == nil {
			break
		}
	}
	return result, err
}

// EtcdMember is a member as etcd lists it.
type EtcdMember struct {
	ID        uint64
	Name      string
	Addresses []netip.Addr
	Learner   bool
}

// EtcdMembers returns etcd's members. It needs no quorum.
func (c Cluster) EtcdMembers(ctx context.Context) ([]EtcdMember, error) {
	return firstServing(c, func(n Node) (members []EtcdMember, err error) {
		err = n.call(ctx, probeTimeout, func(ctx context.Context, c *connection) error {
			reply, err := c.EtcdMemberList(ctx, &machine.EtcdMemberListRequest{QueryLocal: true})
			for _, listed := range replies.FirstMessage(reply.GetMessages()).GetMembers() {
				members = append(members, EtcdMember{ID: listed.GetId(), Name: Printable(listed.GetHostname()), Addresses: replies.PeerAddresses(listed), Learner: listed.GetIsLearner()})
			}
			return err
		})
		return members, err
	})
}

// Kubeconfig returns a new administrator's kubeconfig, for the cluster's endpoint.
func (c Cluster) Kubeconfig(ctx context.Context) ([]byte, error) {
	return firstServing(c, func(n Node) (text []byte, err error) {
		err = n.call(ctx, probeTimeout, func(ctx context.Context, c *connection) error {
			text, err = kubeconfig(ctx, c)
			return err
		})
		return text, err
	})
}

// kubeconfig unpacks the one file of the archive that a node sends.
func kubeconfig(ctx context.Context, c *connection) ([]byte, error) {
	var archive bytes.Buffer
	stream, err := c.Kubeconfig(ctx, &emptypb.Empty{})
	if err := download(stream, err, &archive); err != nil {
		return nil, err
	}
	unpacked, err := gzip.NewReader(&archive)
	if err != nil {
		return nil, err
	}
	files := tar.NewReader(unpacked)
	if _, err := files.Next(); err != nil {
		return nil, err
	}
	return io.ReadAll(files)
}

// kubernetes returns a client of an API server that is ready. It dials a control plane itself,
// as the cluster's endpoint may be the node that is leaving.
func (c Cluster) kubernetes(ctx context.Context) (kubernetes.Interface, error) {
	return firstServing(c, func(n Node) (client kubernetes.Interface, err error) {
		err = n.call(ctx, probeTimeout, func(ctx context.Context, c *connection) error {
			server, err := optional(ctx, c, resources.APIServerConfig)
			if server == nil {
				return errors.Join(errors.New("it has no API server"), err)
			}
			text, err := kubeconfig(ctx, c)
			if err != nil {
				return err
			}
			if client, err = kubernetesAt(text, netip.AddrPortFrom(n.Address, uint16(server.LocalPort))); err != nil {
				return err
			}
			return client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
		})
		return client, err
	})
}

func kubernetesAt(kubeconfig []byte, server netip.AddrPort) (kubernetes.Interface, error) {
	parsed, err := clientconfig.ParseKubeconfig(kubeconfig, server.String())
	if err != nil {
		return nil, err
	}
	settings, err := parsed.REST()
	if err != nil {
		return nil, err
	}
	// Every API server's certificate has this name, but not an address behind NAT.
	settings.ServerName, settings.Timeout = "kubernetes", 30*time.Second
	return kube.ClientFor(settings)
}

// Nodes returns the cluster's Kubernetes Nodes.
func (c Cluster) Nodes(ctx context.Context) ([]kube.Node, error) {
	client, err := c.kubernetes(ctx)
	if err != nil {
		return nil, err
	}
	listed, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the Nodes: %w", err)
	}
	var nodes []kube.Node
	for i := range listed.Items {
		nodes = append(nodes, kube.SummarizeNode(&listed.Items[i]))
	}
	return nodes, nil
}

// AwaitNodes is Nodes, once an API server is ready.
func (c Cluster) AwaitNodes(ctx context.Context, progress Progress) (nodes []kube.Node, err error) {
	err = await(ctx, progress, func() (string, error) {
		if nodes, err = c.Nodes(ctx); err != nil {
			return "the Kubernetes API: " + err.Error(), nil
		}
		return "", nil
	})
	return nodes, err
}
