package change

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/host/logfile"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// The checks in this file ask Kubernetes.

var errNoCredentials = errors.New("the node has no credentials for Kubernetes")

// client talks to a control plane's own API server, since that is the one on trial.
func (c *checker) client() (kubernetes.Interface, error) {
	known := resources.KubeAccess.Get(c.view)
	if known == nil {
		return nil, errNoCredentials
	}
	access := *known
	if node := resources.ControlPlane(c.view); node != nil {
		access.Server = node.LocalAPIServer()
	}
	return kube.Client(access)
}

func (c *checker) ownNode(ctx context.Context, node render.Node) (kubernetes.Interface, *corev1.Node, error) {
	client, err := c.client()
	if err != nil {
		return nil, nil, err
	}
	object, err := client.CoreV1().Nodes().Get(ctx, node.Name(), metav1.GetOptions{})
	if err != nil {
		return nil, nil, fmt.Errorf("get the Node: %w", err)
	}
	return client, object, nil
}

func (c *checker) nodeReady(ctx context.Context, node render.Node) error {
	client, object, err := c.ownNode(ctx, node)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(object.Status.Conditions, func(condition corev1.NodeCondition) bool { return condition.Type == corev1.NodeReady })
	if i < 0 {
		return errors.New("the Node has no status")
	}
	if ready := object.Status.Conditions[i]; ready.Status != corev1.ConditionTrue {
		return fmt.Errorf("the Node is not Ready: %s", ready.Message)
	}
	// The condition stays for most of a minute after a kubelet has lost the API.
	lease, err := client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, node.Name(), metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("get the Node's lease: %w", err)
	}
	if kubelet := resources.ServiceStatuses.ID(render.KubeletService).Get(c.view); kubelet == nil || lease.Spec.RenewTime == nil || lease.Spec.RenewTime.Time.Before(kubelet.Started) {
		return errors.New("the kubelet has not renewed the Node's lease since it started")
	}
	return nil
}

func (c *checker) nodeHasRoom(ctx context.Context, node render.Node) error {
	client, object, err := c.ownNode(ctx, node)
	if err != nil {
		return err
	}
	pods, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{
		ResourceVersion: "0", FieldSelector: "spec.nodeName=" + node.Name() + ",status.phase!=Succeeded,status.phase!=Failed",
	})
	if err != nil {
		return fmt.Errorf("list the Node's pods: %w", err)
	}
	return roomOn(object.Status, len(slices.DeleteFunc(pods.Items, isCanary)))
}

func roomOn(status corev1.NodeStatus, pods int) error {
	for _, condition := range status.Conditions {
		pressure := []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure}
		if condition.Status == corev1.ConditionTrue && slices.Contains(pressure, condition.Type) {
			return refused{fmt.Errorf("the Node has %s: %s", condition.Type, condition.Message)}
		}
	}
	if limit := status.Allocatable.Pods().Value(); limit <= int64(pods) {
		return refused{fmt.Errorf("the Node has %d pods, and room for %d", pods, limit)}
	}
	if status.Allocatable.Cpu().IsZero() || status.Allocatable.Memory().IsZero() {
		return refused{errors.New("the Node has no CPU or no memory left for pods")}
	}
	return nil
}

// kubeletReached checks the way that logs and exec take. A worker may not ask the API server
// to take it, and so dials the address that its Node gives.
func (c *checker) kubeletReached(ctx context.Context, node render.Node) error {
	client, object, err := c.ownNode(ctx, node)
	if err != nil {
		return err
	}
	if node.ControlPlane != nil {
		if err := client.CoreV1().RESTClient().Get().Resource("nodes").Name(node.Name()).SubResource("proxy").Suffix("healthz").Do(ctx).Error(); err != nil {
			return fmt.Errorf("the API server cannot reach the kubelet: %w", err)
		}
		return nil
	}
	for _, address := range object.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			return dial(ctx, "the kubelet", net.JoinHostPort(address.Address, strconv.Itoa(int(object.Status.DaemonEndpoints.KubeletEndpoint.Port))))
		}
	}
	return errors.New("the Node has no address")
}

func (c *checker) serviceReached(ctx context.Context, node render.Node) error {
	return dial(ctx, "the Service of the API", node.APIService().String())
}

func dial(ctx context.Context, what, address string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("connect to %s: %w", what, err)
	}
	return conn.Close()
}

func (c *checker) proxyRuns(ctx context.Context) error {
	client, err := c.client()
	if err != nil {
		return err
	}
	set, err := client.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, "kube-proxy", metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("get kube-proxy: %w", err)
	}
	return templateRuns(ctx, client, set.Name, set.Spec.Template)
}

func (c *checker) dnsRuns(ctx context.Context) error {
	client, err := c.client()
	if err != nil {
		return err
	}
	deployment, err := client.AppsV1().Deployments(metav1.NamespaceSystem).Get(ctx, "coredns", metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("get CoreDNS: %w", err)
	}
	return templateRuns(ctx, client, deployment.Name, deployment.Spec.Template)
}

func templateRuns(ctx context.Context, client kubernetes.Interface, name string, template corev1.PodTemplateSpec) error {
	pods, err := client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{ResourceVersion: "0", LabelSelector: "k8s-app=" + template.Labels["k8s-app"]})
	if err != nil {
		return fmt.Errorf("list the pods of %s: %w", name, err)
	}
	return anyRuns(name, template.Spec.Containers[0], pods.Items, time.Now(), func(pod string) string {
		log, _ := client.CoreV1().Pods(metav1.NamespaceSystem).GetLogs(pod, &corev1.PodLogOptions{TailLines: new(int64(500))}).DoRaw(ctx) // The crash counts without it.
		return logfile.CauseIn(strings.Split(strings.TrimSpace(string(log)), "\n"))
	})
}

// steadyRun is how long a container must have run to count, as kube-proxy has no probe and is Ready until it exits.
const steadyRun = 2 * time.Second

// anyRuns returns nil once one of the pods with a container's image and command is ready. causeOf reads the log of one that has crashed.
func anyRuns(name string, wanted corev1.Container, pods []corev1.Pod, now time.Time, causeOf func(pod string) string) error {
	err := fmt.Errorf("no pod of %s is ready", name)
	for _, pod := range pods {
		container := pod.Spec.Containers[0]
		if pod.DeletionTimestamp != nil || container.Image != wanted.Image || !slices.Equal(container.Command, wanted.Command) || len(pod.Status.ContainerStatuses) == 0 {
			continue
		}
		switch status := pod.Status.ContainerStatuses[0]; {
		case kube.PodReady(&pod) && status.State.Running != nil && now.Sub(status.State.Running.StartedAt.Time).Abs() >= steadyRun:
			return nil
		case status.State.Running == nil && status.LastTerminationState.Terminated != nil && !errors.As(err, new(crashed)):
			last := status.LastTerminationState.Terminated
			// The time in a status has no fraction of a second.
			err = crashed{fmt.Errorf("pod %s ended with status %d: %s", pod.Name, last.ExitCode, causeOf(pod.Name)), pod.CreationTimestamp.Add(time.Second)}
		case status.State.Waiting != nil && status.State.Waiting.Message != "" && !errors.As(err, new(crashed)):
			err = fmt.Errorf("pod %s does not start: %s", pod.Name, status.State.Waiting.Message)
		}
	}
	return err
}

// anotherLeads reports whether a live leader on another host does a component's work.
func (c *checker) anotherLeads(ctx context.Context, component string) bool {
	client, err := c.client()
	if err != nil {
		return false
	}
	lease, err := client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, component, metav1.GetOptions{})
	if err != nil || lease.Spec.RenewTime == nil || lease.Spec.LeaseDurationSeconds == nil {
		return false
	}
	hostname, _ := os.Hostname()
	holder := kube.LeaseHost(lease.Spec)
	return holder != "" && holder != hostname && time.Since(lease.Spec.RenewTime.Time) < time.Duration(*lease.Spec.LeaseDurationSeconds)*time.Second
}
