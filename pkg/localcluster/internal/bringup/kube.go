//go:build linux

package bringup

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
)

// Kubernetes checks a cluster through its API. Each check returns nil or NotYet.
type Kubernetes struct {
	cluster *inventory.Cluster
	core    corev1client.CoreV1Interface
}

// Connect returns the checks for a configured cluster.
func Connect(cluster *inventory.Cluster, kubeconfig []byte) (*Kubernetes, error) {
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("parse the cluster's kubeconfig: %w", err)
	}
	config.Timeout, config.WarningHandler = 3*time.Second, rest.NoWarnings{}
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil } //nolint:nilnil // No proxy can reach the bridge.
	client, err := kube.ClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("use the cluster's kubeconfig: %w", err)
	}
	return &Kubernetes{cluster: cluster, core: client.CoreV1()}, nil
}

// API checks that the API server is ready.
func (k *Kubernetes) API(ctx context.Context) error {
	err := k.core.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	if err == nil {
		return nil
	}
	if dial, ok := errors.AsType[*url.Error](err); ok {
		return NotYet("the API server does not answer: " + dial.Err.Error())
	}
	if apierrors.IsUnauthorized(err) {
		return NotYet("the API server does not accept the cluster's kubeconfig")
	}
	return NotYet("the API server is not ready")
}

// Nodes checks that every Node has reported since its boot, and is Ready if it can be.
func (k *Kubernetes) Nodes(ctx context.Context) error {
	nodes, err := k.core.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return NotYet("list Nodes: " + err.Error())
	}
	return nodesReady(k.cluster, nodes.Items)
}

// SystemPods checks kube-proxy and CoreDNS.
func (k *Kubernetes) SystemPods(ctx context.Context) error {
	nodes, err := k.core.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return NotYet("list Nodes: " + err.Error())
	}
	selector := fmt.Sprintf("%s in (%s, %s)", appLabel, kubeProxyApp, coreDNSApp)
	pods, err := k.core.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return NotYet("list pods: " + err.Error())
	}
	return systemPodsReady(k.cluster, nodes.Items, pods.Items)
}

// KubeProxies checks only kube-proxy, and only on the nodes of this record, which may be a part of the cluster.
func (k *Kubernetes) KubeProxies(ctx context.Context) error {
	nodes, err := k.core.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return NotYet("list Nodes: " + err.Error())
	}
	var own []corev1.Pod
	for _, node := range k.cluster.Nodes {
		pods, err := k.core.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: appLabel + "=" + kubeProxyApp, FieldSelector: "spec.nodeName=" + node.Name})
		if err != nil {
			return NotYet("list pods: " + err.Error())
		}
		own = append(own, pods.Items...)
	}
	part, expect := *k.cluster, *k.cluster.Expect
	part.Expect, expect.CoreDNS = &expect, false
	return systemPodsReady(&part, nodes.Items, own)
}
