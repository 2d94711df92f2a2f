package kubelet

import (
	"context"
	"fmt"
	"os"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	certificates "k8s.io/client-go/kubernetes/typed/certificates/v1"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// awaitCluster delays a kubelet's first start until the cluster can accept it, and fetches a
// worker's first client certificate. A kubelet that is refused backs off, and registers up to a
// minute later than it could.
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

	wanted := csrParams{
		Server: node.APIServer(), CAs: pki.Bundle(node.Cluster.AcceptedCAs), Token: node.Cluster.Token, Identity: identity(node),
	}
	requester := &csrClient{csrParams: wanted}
	_, err := p.Go(reconcile.Task{Name: "certificate", Key: wanted, Retry: reconcile.Backoff{Longest: time.Second}, Work: func(ctx context.Context, _ func()) error {
		text, err := requester.certificate(ctx)
		if err != nil {
			return err
		}
		return writeClientCertificate(text)
	}})
	if err != nil {
		return reconcile.Waiting("the cluster to give the kubelet its certificate (%v)", err)
	}
	return reconcile.Waiting("the cluster to give the kubelet its certificate")
}

// csrParams are the inputs of a worker's certificate signing request (CSR) for its kubelet's first
// certificate.
type csrParams struct {
	Server   string
	CAs      []byte
	Token    string
	Identity pki.Request
}

// csrClient submits a CSR and waits for it. It remembers the CSR between attempts, so that retries
// do not create more.
type csrClient struct {
	csrParams
	name string
	key  []byte
}

// certificate returns the certificate followed by its key.
func (a *csrClient) certificate(ctx context.Context) ([]byte, error) {
	settings := kube.Config(resources.Access{Server: a.Server, CAs: string(a.CAs)})
	settings.BearerToken, settings.Timeout = a.Token, 30*time.Second
	client, err := certificates.NewForConfig(settings)
	if err != nil {
		return nil, err
	}
	return a.obtain(ctx, client.CertificateSigningRequests())
}

func (a *csrClient) obtain(ctx context.Context, requests certificates.CertificateSigningRequestInterface) ([]byte, error) {
	if a.name == "" {
		if err := a.submit(ctx, requests); err != nil {
			return nil, err
		}
	}
	for poll := (reconcile.Poller{}); ; {
		request, err := requests.Get(ctx, a.name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			a.name = ""
		}
		if err != nil {
			return nil, err
		}
		for _, condition := range request.Status.Conditions {
			if condition.Type == certificatesv1.CertificateDenied || condition.Type == certificatesv1.CertificateFailed {
				return nil, fmt.Errorf("request %s is %s: %s; delete it to have another made", a.name, condition.Type, condition.Message)
			}
		}
		if issued := request.Status.Certificate; len(issued) > 0 {
			return append(issued, a.key...), nil
		}
		if err := awaitChange(ctx, requests, request, poll.Next()); err != nil {
			return nil, err
		}
	}
}

// awaitChange returns when a watch reports a change of the request. If the watch fails, it returns
// after the pause instead.
func awaitChange(ctx context.Context, requests certificates.CertificateSigningRequestInterface, request *certificatesv1.CertificateSigningRequest, pause time.Duration) error {
	if events, err := requests.Watch(ctx, metav1.SingleObject(request.ObjectMeta)); err == nil {
		defer events.Stop()
		if event := <-events.ResultChan(); event.Type == watch.Modified {
			return nil
		}
	}
	return reconcile.Pause(ctx, pause)
}

func (a *csrClient) submit(ctx context.Context, requests certificates.CertificateSigningRequestInterface) error {
	issuer, err := pki.ParseCertificate(a.CAs)
	if err != nil {
		return err
	}
	csr, key, err := pki.NewCSR(a.Identity, issuer)
	if err != nil {
		return err
	}
	created, err := requests.Create(ctx, &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "csr-"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: csr, SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		},
	}, metav1.CreateOptions{})
	if apierrors.IsUnauthorized(err) {
		return fmt.Errorf("it does not accept cluster.token: %w", err)
	}
	if err == nil {
		a.name, a.key = created.Name, key
	}
	return err
}
