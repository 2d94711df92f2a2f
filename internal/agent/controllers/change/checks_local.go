package change

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// The checks in this file ask the node's own programs.

// waitOf returns why a controller has not caught up with the Model, or nil if it has.
func (c *checker) waitOf(controller string) *resources.Wait {
	for _, wait := range resources.Waits.List(c.view) {
		if _, name, _ := strings.Cut(wait.ID, "-"); name == controller {
			return wait.Spec
		}
	}
	return nil
}

// service checks that a service runs as the Model says, and passes its probe. The image is empty for a program of the host.
func (c *checker) service(id, image string) func(context.Context) error {
	return func(context.Context) error {
		// containerd's spec is written in spite of a fault in one of the host's drop-ins.
		if wait := c.waitOf(id + "-spec"); wait != nil && (!wait.Failing || id != render.ContainerdService) {
			return fmt.Errorf("%s has no new spec: %s", id, wait.Reason)
		}
		switch status := resources.ServiceStatuses.ID(id).Get(c.view); {
		case status.IsHealthy() && image != "" && !slices.Contains(status.Programs, paths.Program(id, image)):
			return fmt.Errorf("%s does not run from image %s", id, image)
		case status.IsHealthy():
			return nil
		case status == nil || len(status.Events) == 0:
			return fmt.Errorf("%s does not run", id)
		case status.State == resources.Stopping:
			return stopping{fmt.Errorf("%s does not stop", id)}
		case status.Crash != nil:
			return crashed{errors.New(status.Crash.Cause), status.Crash.Started}
		case status.HealthMessage != "":
			return fmt.Errorf("%s is not healthy: %s", id, status.HealthMessage)
		default:
			return fmt.Errorf("%s is not up: %s", id, status.Events[len(status.Events)-1].Message)
		}
	}
}

// probeSize is that of a large Kubernetes object.
const probeKey, probeSize = "/thole/probe", 64 << 10

func (c *checker) etcdTakesWrites(ctx context.Context, node render.Node) error {
	// A member with an alarm fails its probe, and the answer to a write says more.
	health := c.service(render.EtcdService, node.ControlPlane.Etcd.Image)(ctx)
	if status := resources.ServiceStatuses.ID(render.EtcdService).Get(c.view); health != nil && (status == nil || !strings.Contains(status.HealthMessage, "NOSPACE")) {
		return health
	}
	err := etcdclient.With(ctx, node.ControlPlane.Etcd.CA, etcdclient.Local, func(ctx context.Context, client *clientv3.Client) error {
		// A real value, as the limits on a request and on the database count its bytes.
		_, err := client.Put(ctx, probeKey, strings.Repeat("x", probeSize))
		if err == nil {
			_, err = client.Delete(ctx, probeKey)
		}
		return err
	})
	if errors.Is(err, rpctypes.ErrNoSpace) || errors.Is(err, rpctypes.ErrRequestTooLarge) {
		return refused{fmt.Errorf("etcd refuses writes: %w", err)}
	}
	if err != nil {
		return fmt.Errorf("etcd takes no writes: %w", err)
	}
	return health
}

// disarmNoSpace ends the alarm that etcd raises, for good, when a write exceeds its quota.
// If the database is still too large, the next write raises it again.
func disarmNoSpace(ctx context.Context, view resources.Reader) error {
	return withEtcd(ctx, view, func(ctx context.Context, client *clientv3.Client) error {
		list, err := client.AlarmList(ctx)
		if err != nil {
			return err
		}
		for _, alarm := range list.Alarms {
			if alarm.Alarm == etcdserverpb.AlarmType_NOSPACE {
				if _, err := client.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm)); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (c *checker) startsContainers(node render.Node, podNetwork bool) func(context.Context) error {
	return func(ctx context.Context) error {
		pod := cri.TestPod{Image: c.sandboxImage(), CgroupParent: "/kubepods", PodNetwork: podNetwork}
		if node.Host.Systemd {
			pod.CgroupParent = "kubepods.slice"
		}
		err := c.containers.Try(ctx, pod)
		if err == nil {
			return nil
		}
		if err = fmt.Errorf("containerd cannot run a pod: %w", err); ctx.Err() != nil {
			return err
		}
		return refused{err}
	}
}

func (c *checker) sandboxImage() string {
	if spec := resources.ServiceSpecs.ID(render.ContainerdService).Get(c.view); spec != nil {
		return render.SandboxImage(spec.Files)
	}
	return ""
}

func (c *checker) latest(ctx context.Context, node render.Node, component string) (cri.Run, error) {
	return c.containers.Latest(ctx, metav1.NamespaceSystem, component+"-"+node.Name())
}

// published returns a component's pod, or nil.
func (c *checker) published(component string) *corev1.Pod {
	var pod corev1.Pod
	if spec := resources.StaticPods.ID(component).Get(c.view); spec == nil || render.Decode(spec.Pod, &pod) != nil {
		return nil
	}
	return &pod
}

// podIsUp returns a component's pod once that very pod runs.
func (c *checker) podIsUp(ctx context.Context, node render.Node, component string) (*corev1.Pod, error) {
	pod := c.published(component)
	if wait := c.waitOf(component); wait != nil {
		return nil, fmt.Errorf("%s has no new pod: %s", component, wait.Reason)
	} else if pod == nil {
		return nil, fmt.Errorf("%s has no pod", component)
	}
	var status corev1.PodStatus
	if known := resources.StaticPodStatuses.ID(pod.Namespace + "/" + component + "-" + node.Name()).Get(c.view); known != nil &&
		render.Decode(known.PodStatus, &status) == nil && status.Phase == corev1.PodFailed {
		return nil, refused{fmt.Errorf("the kubelet has rejected the pod of %s: %s", component, status.Message)}
	}
	// Each second of a second try would be a second without the API.
	crashLoop := 2
	if component == k8s.APIServerID {
		crashLoop = 1
	}
	switch run, err := c.latest(ctx, node, component); {
	case err != nil:
		return nil, err
	case !labels.SelectorFromValidatedSet(pod.Annotations).Matches(labels.Set(run.Annotations)):
		return nil, fmt.Errorf("the kubelet has not started the pod of %s", component)
	case run.Running:
		return pod, nil
	case run.Crash == nil:
		return nil, fmt.Errorf("the container of %s does not run", component)
	default:
		err := fmt.Errorf("%s ended with status %d: %s", component, run.Crash.ExitCode, run.Crash.Cause)
		if run.Crash.Count < crashLoop {
			return nil, err
		}
		return nil, crashed{err, run.Crash.Started}
	}
}

func (c *checker) apiServerReady(ctx context.Context, node render.Node) error {
	pod, err := c.podIsUp(ctx, node, k8s.APIServerID)
	if err != nil {
		return err
	}
	if image := node.ControlPlane.APIServer.Image; pod.Spec.Containers[0].Image != image {
		return fmt.Errorf("%s does not run from image %s", k8s.APIServerID, image)
	}
	return c.apiAnswers(node.LocalAPIServer())(ctx)
}

// apiAnswers checks over a new connection, as one that was kept could be to an earlier server.
func (c *checker) apiAnswers(server string) func(context.Context) error {
	return func(ctx context.Context) error {
		access := resources.KubeAccess.Get(c.view)
		if access == nil {
			return errNoCredentials
		}
		security, err := kube.TLS(*access)
		if err != nil {
			return err
		}
		endpoint := probe.NewEndpoint(server+"/readyz", security)
		defer endpoint.Close()
		if err := endpoint.Check(ctx); err != nil {
			return fmt.Errorf("the API at %s is not ready: %w", server, err)
		}
		return nil
	}
}

func (c *checker) advertisedAddressAnswers(ctx context.Context, node render.Node) error {
	var address string
	if pod := c.published(k8s.APIServerID); pod != nil {
		address = render.FlagValue(pod.Spec.Containers[0].Command, "advertise-address")
	}
	return c.apiAnswers("https://" + net.JoinHostPort(orNodeAddress(address, node), strconv.Itoa(int(node.Cluster.LocalAPIServerPort))))(ctx)
}

// orNodeAddress returns the node's own address in place of none, or of a pod's variable.
func orNodeAddress(host string, node render.Node) string {
	if own := node.NodeIPs(); len(own) > 0 && (host == "" || strings.HasPrefix(host, "$(")) {
		return own[0].String()
	}
	return host
}

func (c *checker) componentHealthy(ctx context.Context, node render.Node, component string) error {
	pod, err := c.podIsUp(ctx, node, component)
	if err != nil || pod.Spec.Containers[0].LivenessProbe == nil {
		return err
	}
	get := pod.Spec.Containers[0].LivenessProbe.HTTPGet
	// Their certificates need not name the host, and nothing is sent to them.
	endpoint := probe.NewEndpoint("https://"+net.JoinHostPort(orNodeAddress(get.Host, node), get.Port.String())+get.Path, &tls.Config{InsecureSkipVerify: true})
	defer endpoint.Close()
	if err := endpoint.Check(ctx); err != nil {
		return fmt.Errorf("%s is not healthy: %w", component, err)
	}
	return nil
}
