package health

import (
	"cmp"
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/cluster/clientconfig"
	"github.com/tholepin/thole/internal/kube"
)

var podSelector = "k8s-app in (" + strings.Join(slices.Concat(components, []string{proxyApp, dnsApp}), ",") + ")"

// connect makes the Kubernetes client. The kubeconfig comes from the Talos API, which
// decides whether the caller may have one.
func (r *runner) connect(ctx context.Context) error {
	text, err := r.talos.Kubeconfig(ctx)
	if err != nil {
		return err
	}
	kubeconfig, err := clientconfig.ParseKubeconfig(text, r.KubernetesEndpoint)
	if err != nil {
		return err
	}
	config, err := kubeconfig.REST()
	if err != nil {
		return err
	}
	clientset, err := kube.ClientFor(config)
	if err == nil {
		r.kube, r.server = clientset, config.Host
	}
	return err
}

func (r *runner) readKubernetes(ctx context.Context) kubeState {
	ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	if r.kube == nil {
		if err := r.connect(ctx); err != nil {
			return kubeState{err: err}
		}
	}

	state := kubeState{server: r.server}
	var errs [4]error
	inParallel(
		func() {
			nodes, err := r.kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
			if errs[0] = err; err == nil {
				state.nodes = *nodes
			}
		},
		func() {
			pods, err := r.kube.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: podSelector})
			if errs[1] = err; err == nil {
				state.pods = *pods
			}
		},
		func() {
			state.proxy, errs[2] = optional(r.kube.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, "kube-proxy", metav1.GetOptions{}))
		},
		func() {
			state.dns, errs[3] = optional(r.kube.AppsV1().Deployments(metav1.NamespaceSystem).Get(ctx, "coredns", metav1.GetOptions{}))
		},
	)
	if err := cmp.Or(errs[:]...); err != nil {
		// Fetch the kubeconfig again in the next round: the endpoint or the CA may have changed.
		r.kube = nil
		return kubeState{server: r.server, err: err}
	}
	return state
}

func optional[T any](object *T, err error) (*T, error) {
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}
