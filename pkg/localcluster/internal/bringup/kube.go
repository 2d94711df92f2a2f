//go:build linux

package bringup

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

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
	return k.systemPods(ctx, k.cluster, "")
}

// KubeProxy checks only the kube-proxy of one node.
func (k *Kubernetes) KubeProxy(ctx context.Context, node inventory.Node) error {
	part, expect := *k.cluster, *k.cluster.Expect
	part.Nodes, part.Expect, expect.CoreDNS = []inventory.Node{node}, &expect, false
	return k.systemPods(ctx, &part, "spec.nodeName="+node.Name)
}

func (k *Kubernetes) systemPods(ctx context.Context, cluster *inventory.Cluster, fieldSelector string) error {
	nodes, err := k.core.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return NotYet("list Nodes: " + err.Error())
	}
	apps := fmt.Sprintf("%s in (%s, %s)", appLabel, kubeProxyApp, coreDNSApp)
	pods, err := k.core.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: apps, FieldSelector: fieldSelector})
	if err != nil {
		return NotYet("list pods: " + err.Error())
	}
	return systemPodsReady(cluster, nodes.Items, pods.Items)
}
