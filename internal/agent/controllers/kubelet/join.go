package kubelet

import (
	"context"
	"fmt"
	"os"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const tokenCheckTimeout = 30 * time.Second

// awaitCluster delays a kubelet's first start until the cluster can accept it. A kubelet that is
// refused backs off, registers up to a minute later than it could, and says why only in its log.
func awaitCluster(p *reconcile.Pass, node *render.Node) error {
	// Do not wait if there are static pods: one may be what makes the cluster's endpoint reachable.
	pods, _ := os.ReadDir(render.StaticPodDir(node.Kubelet.NoManifestsFolder))
	if last := serviceSpec.Get(p); last != nil && last.Want == resources.Run ||
		files.Exists(paths.KubeletClientCert) || node.Kubelet.SkipRegistration || len(pods) > 0 {
		return nil
	}
	if node.ControlPlane != nil {
		if membership := resources.EtcdMembership.Get(p); membership == nil || membership.Origin == nil {
			return reconcile.Waiting("this node to found or join etcd")
		}
		return nil
	}
	return awaitToken(p, resources.Access{Server: node.APIServer(), CAs: string(pki.Bundle(node.Cluster.AcceptedCAs))}, node.Cluster.Token)
}

// awaitToken waits until a worker's kubelet can request its certificate with the bootstrap token.
func awaitToken(p *reconcile.Pass, server resources.Access, token string) error {
	accepted, err := p.Go(reconcile.Task{Name: "token", Key: []any{server, token}, Retry: reconcile.Backoff{Longest: time.Second},
		Work: func(ctx context.Context, _ func()) error { return checkToken(ctx, server, token) }})
	switch {
	case err != nil:
		return reconcile.Waiting("the cluster to accept the kubelet (%v)", err)
	case !accepted:
		return reconcile.Waiting("the cluster to accept the kubelet")
	default:
		return nil
	}
}

// checkToken lists certificate signing requests. The role that allows this, system:node-bootstrapper,
// is the one that lets the kubelet create its own.
func checkToken(ctx context.Context, server resources.Access, token string) error {
	config := kube.Config(server)
	config.BearerToken, config.Timeout = token, tokenCheckTimeout
	client, err := kube.ClientFor(config)
	if err != nil {
		return err
	}
	_, err = client.CertificatesV1().CertificateSigningRequests().List(ctx, metav1.ListOptions{Limit: 1})
	if apierrors.IsUnauthorized(err) {
		return fmt.Errorf("it does not accept cluster.token: %w", err)
	}
	return err
}
