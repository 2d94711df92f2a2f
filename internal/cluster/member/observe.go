package member

import (
	"context"
	"errors"
	"strings"

	cosiapi "github.com/cosi-project/runtime/api/v1alpha1"
	configapi "github.com/siderolabs/talos/pkg/machinery/api/resource/config"
	configres "github.com/siderolabs/talos/pkg/machinery/resources/config"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tholepin/thole/internal/cluster/replies"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// Reach is how a node answers.
type Reach string

// The ways to answer.
const (
	// Configured accepts the credentials.
	Configured Reach = "configured"
	// Empty is in maintenance mode, and waits for a config.
	Empty Reach = "empty"
	// Foreign has the config of a cluster with another CA.
	Foreign Reach = "foreign"
	// Silent does not answer.
	Silent Reach = "silent"
)

// Observation is a node's state. A node that is Empty has only Version, Release, Host and Trial.
type Observation struct {
	Reach Reach
	// Problem is why a node is Foreign or Silent.
	Problem error
	// Version is Thole's.
	Version string
	// Release is nil if that is too old to be upgraded through the API.
	Release *resources.ReleaseStatus
	Host    render.Host
	Trial

	Config []byte
	// Name is that of its Kubernetes Node.
	Name string
	// Etcd is empty on a worker.
	Etcd resources.EtcdPhase
	// APIServerImage and KubeletImage are those that the node runs, or is trying.
	APIServerImage, KubeletImage string
}

// Trial is how far a node has come with its config.
type Trial struct {
	// Changing says what a change of the config is waiting for, if one is under way.
	Changing string
	// Rejected has the changes that the node has refused or rolled back.
	Rejected []string
	// FirstWait is the root cause of all that the node waits for.
	FirstWait string
}

// Probe finds out how a node answers, and nothing else.
func (n Node) Probe(ctx context.Context) (Reach, error) {
	ask := func(ctx context.Context, c *connection) error {
		_, err := c.Version(ctx, &emptypb.Empty{})
		return err
	}
	err := n.call(ctx, probeTimeout, ask)
	switch {
	case err == nil:
		return Configured, nil
	// gRPC passes a failed handshake on as text only.
	case !strings.Contains(err.Error(), "tls: ") || n.Via.IsValid():
		return Silent, err
	case n.callAs(ctx, true, probeTimeout, ask) == nil:
		return Empty, nil
	case strings.Contains(err.Error(), "unknown authority"):
		return Foreign, err
	default:
		return Silent, err
	}
}

// Observe reads a node's state.
func (n Node) Observe(ctx context.Context) Observation {
	var o Observation
	if o.Reach, o.Problem = n.Probe(ctx); o.Problem != nil {
		return o
	}
	err := n.callAs(ctx, o.Reach == Empty, callTimeout, func(ctx context.Context, c *connection) error {
		if err := o.readHost(ctx, c); err != nil || o.Reach == Empty {
			return err
		}
		return o.readNode(ctx, c)
	})
	if err != nil {
		return Observation{Reach: Silent, Problem: err}
	}
	return o
}

func (o *Observation) readHost(ctx context.Context, c *connection) error {
	version, err := c.Version(ctx, &emptypb.Empty{})
	if err != nil {
		return err
	}
	info := replies.FirstMessage(version.GetMessages()).GetVersion()
	if !strings.HasSuffix(info.GetTag(), "+thole") {
		return errors.New("it runs Talos " + info.GetTag() + ", and not Thole")
	}
	o.Version = Printable(info.GetSha())
	host, err := optional(ctx, c, resources.HostFacts)
	if host == nil {
		return errors.Join(errors.New("read the facts of its host"), err)
	}
	o.Host = *host
	if o.Release, err = readRelease(ctx, c); err != nil {
		return err
	}
	o.Trial, err = readTrial(ctx, c)
	return err
}

func (o *Observation) readNode(ctx context.Context, c *connection) (err error) {
	if o.Config, err = readConfig(ctx, c); err != nil {
		return err
	}
	name, nameErr := optional(ctx, c, resources.Nodename)
	if name != nil {
		o.Name = Printable(name.Nodename)
	}
	membership, membershipErr := optional(ctx, c, resources.EtcdMembership)
	if membership != nil {
		o.Etcd = membership.Phase
	}
	server, serverErr := optional(ctx, c, resources.APIServerConfig)
	if server != nil {
		o.APIServerImage = server.Image
	}
	kubelet, kubeletErr := optional(ctx, c, resources.KubeletConfig)
	if kubelet != nil {
		o.KubeletImage = kubelet.Image
	}
	return errors.Join(nameErr, membershipErr, serverErr, kubeletErr)
}

// readConfig asks for the resource as bytes. Machinery's type for it would decode the config,
// and fail on the documents of Talos 1.14.
func readConfig(ctx context.Context, c *connection) ([]byte, error) {
	reply, err := cosiapi.NewStateClient(c).Get(ctx, &cosiapi.GetRequest{Namespace: configres.NamespaceName, Type: configres.MachineConfigType, Id: configres.ActiveID})
	if err != nil {
		return nil, err
	}
	var spec configapi.MachineConfigSpec
	err = proto.Unmarshal(reply.GetResource().GetSpec().GetProtoSpec(), &spec)
	return spec.GetYamlMarshalled(), err
}

// readTrial reads the waits first: a node reports a rollback before it ends the wait of the change.
func readTrial(ctx context.Context, c *connection) (Trial, error) {
	var trial Trial
	waits, err := resources.FetchAll(ctx, c.state, resources.Waits)
	if err != nil {
		return trial, err
	}
	for i, wait := range waits {
		reason := strings.TrimPrefix(Printable(wait.Spec.Reason), "waiting for ")
		if i == 0 {
			trial.FirstWait = reason
		}
		if strings.HasSuffix(wait.ID, resources.ConfigChangeSuffix) {
			trial.Changing = reason
		}
	}
	diagnostics, err := resources.FetchAll(ctx, c.state, resources.Diagnostics)
	for _, diagnostic := range diagnostics {
		if strings.HasSuffix(diagnostic.ID, resources.ChangeRejectedSuffix) {
			trial.Rejected = append(trial.Rejected, Printable(diagnostic.Spec.Message))
		}
	}
	return trial, err
}
