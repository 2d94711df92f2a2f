package credentials

import (
	"context"
	"os"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	adminEntry = "kubernetes-admin.pem"
	// kubeletRecheck is how often a worker rereads the kubelet's certificate. The kubelet renews it
	// with a tenth of its lifetime left, so this is ample.
	kubeletRecheck = 30 * time.Second
)

// Kubernetes publishes the agent's credentials for the Kubernetes API: an admin certificate on a
// control plane, and the kubelet's certificate on a worker.
func Kubernetes(disk *store.Store, now func() time.Time) reconcile.Controller {
	var poll reconcile.Poller
	return reconcile.Controller{
		Name:    "kubernetes-credentials",
		Service: render.KubeletService,
		Inputs:  resources.NodeAnd(resources.ServiceStatuses.ID(render.KubeletService)),
		Outputs: []resources.Ref{resources.KubeAccess},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			node := resources.Node(p)
			if node == nil || node.ControlPlane == nil && node.Kubelet.SkipRegistration {
				return nil
			}
			cas := pki.Bundle(node.Cluster.AcceptedCAs)
			publish := func(certificate []byte) {
				resources.KubeAccess.Put(p, resources.Access{Server: node.APIServer(), CAs: string(cas), Certificate: string(certificate)})
			}

			if node.ControlPlane != nil {
				admin, err := ensureCertificate(p, disk, adminEntry, pki.Certificate{CA: node.Cluster.CA, Request: pki.Request{
					CommonName: "thole:admin", Organizations: []string{constants.KubernetesAdminCertOrganization}, Client: true, Lifetime: pki.Year,
				}}, now())
				if admin != nil {
					publish(admin)
				}
				return err
			}

			// A missing file fails the verification below, like an expired one.
			kubelet, _ := os.ReadFile(paths.KubeletClientCert)
			if _, err := pki.Verify(kubelet, cas, now()); err != nil {
				p.After(poll.Next())
				return reconcile.Waiting("the cluster to give the kubelet its certificate")
			}
			poll.Reset()
			p.After(kubeletRecheck)
			publish(kubelet)
			return nil
		},
	}
}
