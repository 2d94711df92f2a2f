package member

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	rbac "k8s.io/client-go/applyconfigurations/rbac/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/kube"
)

// Bind gives a group a ClusterRole that exists, and returns the name of the ClusterRoleBinding.
func (c Cluster) Bind(ctx context.Context, group, role string) (string, error) {
	client, err := c.kubernetes(ctx)
	if err != nil {
		return "", fmt.Errorf("reach the Kubernetes API: %w", err)
	}
	if _, err := client.RbacV1().ClusterRoles().Get(ctx, role, metav1.GetOptions{}); err != nil {
		return "", fmt.Errorf("find the role: %w; 'kubectl get clusterroles' lists them", err)
	}
	name := "thole:" + group + ":" + role
	_, err = client.RbacV1().ClusterRoleBindings().Apply(ctx, rbac.ClusterRoleBinding(name).
		WithRoleRef(rbac.RoleRef().WithAPIGroup("rbac.authorization.k8s.io").WithKind("ClusterRole").WithName(role)).
		WithSubjects(rbac.Subject().WithAPIGroup("rbac.authorization.k8s.io").WithKind("Group").WithName(group)),
		metav1.ApplyOptions{FieldManager: kube.FieldManager})
	if err != nil {
		return "", fmt.Errorf("write the ClusterRoleBinding %s: %w", name, err)
	}
	return name, nil
}

// RestartToTrust replaces the pods of kube-proxy and CoreDNS once new pods are given a CA of
// Kubernetes, and waits for them. Those programs read the CAs only when they start.
func (c Cluster) RestartToTrust(ctx context.Context, ca []byte, progress Progress) error {
	return await(ctx, progress, func() (string, error) {
		client, err := c.kubernetes(ctx)
		waitingFor := ""
		if err == nil {
			waitingFor, err = restartToTrust(ctx, client, ca)
		}
		if err != nil {
			return "the Kubernetes API: " + err.Error(), nil
		}
		return waitingFor, nil
	})
}

func restartToTrust(ctx context.Context, client kubernetes.Interface, ca []byte) (waitingFor string, err error) {
	given, err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
	if err != nil || !strings.Contains(given.Data["ca.crt"], string(bytes.TrimSpace(ca))) {
		return "the controller manager to publish the new CA", err
	}
	// The same patch again restarts nothing.
	patch := fmt.Appendf(nil, `{"spec": {"template": {"metadata": {"annotations": {"thole.dev/trusts-ca": "%.8x"}}}}}`, sha256.Sum256(ca))

	switch proxy, err := client.AppsV1().DaemonSets(metav1.NamespaceSystem).Patch(ctx, "kube-proxy", types.MergePatchType, patch, metav1.PatchOptions{}); {
	case apierrors.IsNotFound(err):
	case err != nil || proxy.Status.ObservedGeneration < proxy.Generation ||
		min(proxy.Status.UpdatedNumberScheduled, proxy.Status.NumberAvailable) < proxy.Status.DesiredNumberScheduled:
		return "the new pods of kube-proxy", err
	}
	switch dns, err := client.AppsV1().Deployments(metav1.NamespaceSystem).Patch(ctx, "coredns", types.MergePatchType, patch, metav1.PatchOptions{}); {
	case apierrors.IsNotFound(err):
	case err != nil || dns.Status.ObservedGeneration < dns.Generation || min(dns.Status.UpdatedReplicas, dns.Status.AvailableReplicas) < dns.Status.Replicas:
		return "the new pods of CoreDNS", err
	}
	return "", nil
}
