package change

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
)

// The labels of a canary: the control plane that made it, and which of that node's canaries it is.
const canaryNodeLabel, canaryLabel = "thole.dev/canary-of", "thole.dev/canary"

// canary is a Deployment of one idle pod on this node. It passes through everything that a
// user's Deployment does: admission, the controllers, the scheduler, the kubelet and the runtime.
type canary struct {
	// client and node are set while a canary may exist, and name once one is known to.
	client     kubernetes.Interface
	node, name string
}

// stage is how far a canary's pod has come.
type stage int

const (
	created stage = iota
	// considered is reached once the scheduler has placed the pod, or has found that it cannot.
	considered
	running
)

func isCanary(pod corev1.Pod) bool { return pod.Labels[canaryLabel] != "" }

// canaryStage makes a canary if there is none, and checks that its pod has reached a stage.
func (c *checker) canaryStage(node render.Node, wanted stage) func(context.Context) error {
	return func(ctx context.Context) error {
		client, err := c.client()
		if err != nil {
			return err
		}
		if c.canary.name == "" {
			if err := c.canary.create(ctx, client, node.Name(), c.sandboxImage()); err != nil {
				return err
			}
		}
		pods, err := client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: canaryLabel + "=" + c.canary.name})
		if err != nil {
			return fmt.Errorf("list the pods of a new Deployment: %w", err)
		}
		if len(pods.Items) == 0 {
			return c.canary.whyNoPod(ctx)
		}
		return reached(pods.Items, wanted)
	}
}

func reached(pods []corev1.Pod, wanted stage) error {
	var errs []error
	for _, pod := range pods {
		err := podReached(pod, wanted)
		if err == nil {
			return nil
		}
		// A pod that was refused says more than the next, which has only begun.
		if errors.As(err, new(refused)) {
			errs = append([]error{err}, errs...)
		} else {
			errs = append(errs, err)
		}
	}
	return errs[0]
}

func podReached(pod corev1.Pod, wanted stage) error {
	var scheduled *corev1.PodCondition
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled {
			scheduled = &condition
		}
	}
	switch {
	case wanted == created:
		return nil
	case scheduled == nil && pod.Spec.NodeName == "":
		return underway{errors.New("no scheduler has looked at a new pod")}
	case wanted == considered, kube.PodReady(&pod):
		return nil
	case pod.Spec.NodeName == "":
		return fmt.Errorf("a new pod cannot be scheduled: %s", scheduled.Message)
	case pod.Status.Phase == corev1.PodFailed:
		return refused{fmt.Errorf("a new pod has failed: %s", cmp.Or(pod.Status.Message, pod.Status.Reason))}
	}
	for _, status := range pod.Status.ContainerStatuses {
		if ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated); ended != nil {
			return refused{fmt.Errorf("a new pod's container has ended: %s", cmp.Or(ended.Message, ended.Reason))}
		}
		if waiting := status.State.Waiting; waiting != nil && waiting.Message != "" {
			return fmt.Errorf("a new pod's container does not start: %s", waiting.Message)
		}
	}
	return underway{errors.New("a new pod does not start")}
}

func (c *canary) create(ctx context.Context, client kubernetes.Interface, nodeName, image string) error {
	// A Node's name can be too long for a label.
	c.client, c.node = client, fmt.Sprintf("%.8x", sha256.Sum256([]byte(nodeName)))
	name := "thole-canary-" + rand.String(5)
	labels := map[string]string{canaryNodeLabel: c.node, canaryLabel: name}
	_, err := client.AppsV1().Deployments(metav1.NamespaceSystem).Create(ctx, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: canaryPod(nodeName, image)},
		},
	}, metav1.CreateOptions{})
	if err == nil {
		c.name = name
		return nil
	}
	answered := errors.As(err, new(*apierrors.StatusError)) && !apierrors.IsTooManyRequests(err) && !apierrors.IsTimeout(err)
	if err = fmt.Errorf("create a Deployment: %w", err); answered {
		return refused{err}
	}
	return err
}

// canaryPod meets the restricted Pod Security Standard, and asks for no resources.
func canaryPod(nodeName, image string) corev1.PodSpec {
	return corev1.PodSpec{
		Containers: []corev1.Container{{Name: "idle", Image: image, ImagePullPolicy: corev1.PullIfNotPresent, SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			RunAsNonRoot: new(true), RunAsUser: new(int64(nobody)), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		}}},
		Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{
				{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{nodeName}},
			}}},
		}}},
		Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		TerminationGracePeriodSeconds: new(int64(0)),
	}
}

func (c *canary) whyNoPod(ctx context.Context) error {
	deployment, err := c.client.AppsV1().Deployments(metav1.NamespaceSystem).Get(ctx, c.name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("get a new Deployment: %w", err)
	}
	for _, condition := range deployment.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure || condition.Reason == "ReplicaSetCreateError" {
			return refused{fmt.Errorf("a new Deployment gets no pod: %s", condition.Message)}
		}
	}
	return underway{errors.New("no controller has made a pod for a new Deployment")}
}

// remove deletes all of the node's canaries, and does not rely on the controllers to
// collect what they own. What it cannot delete now goes with the next one.
func (c *canary) remove(ctx context.Context) {
	if c.client == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	now, own := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}, metav1.ListOptions{LabelSelector: canaryNodeLabel + "=" + c.node}
	_ = c.client.AppsV1().Deployments(metav1.NamespaceSystem).DeleteCollection(ctx, now, own)
	_ = c.client.AppsV1().ReplicaSets(metav1.NamespaceSystem).DeleteCollection(ctx, now, own)
	_ = c.client.CoreV1().Pods(metav1.NamespaceSystem).DeleteCollection(ctx, now, own)
	*c = canary{}
}
