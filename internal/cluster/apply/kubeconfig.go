package apply

import (
	"context"
	"fmt"
	"time"

	clientcmd "k8s.io/client-go/tools/clientcmd/api/v1"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/render"
)

// Kubeconfig issues a kubeconfig for the cluster's endpoint. It contacts no node.
func (c *Cluster) Kubeconfig(user string, groups []string, lifetime time.Duration, now time.Time) ([]byte, error) {
	switch {
	case c.newSecrets:
		return nil, fmt.Errorf("%s does not exist; put the cluster's secrets there, or get them with 'thole import'", c.File.SecretsPath())
	case c.Rotating():
		return nil, errRotating
	}
	ca, err := pki.ParseCA(c.secrets.KubernetesCA())
	if err != nil {
		return nil, c.File.Mistake(c.File.SecretsLine(), "read the CA of Kubernetes in the secrets: %v", err)
	}
	issued, err := ca.Issue(pki.Request{CommonName: user, Organizations: groups, Client: true, Lifetime: lifetime}, now)
	if err != nil {
		return nil, fmt.Errorf("issue a certificate: %w", err)
	}
	pair := pki.Split(issued)
	return render.Kubeconfig(c.File.Name, user, clientcmd.Cluster{Server: c.File.Endpoint, CertificateAuthorityData: c.secrets.KubernetesCA().Crt},
		clientcmd.AuthInfo{ClientCertificateData: pair.Crt, ClientKeyData: pair.Key}), nil
}

// Bind gives a group a ClusterRole, and returns the name of the ClusterRoleBinding.
func (c *Cluster) Bind(ctx context.Context, group, role string) (string, error) {
	return c.controlPlanes().Bind(ctx, group, role)
}
