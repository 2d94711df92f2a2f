package kubelet

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	certificates "k8s.io/client-go/kubernetes/typed/certificates/v1"

	"github.com/tholepin/thole/internal/pki"
)

// fakeSigner is a CSR API that stores only the last request.
type fakeSigner struct {
	certificates.CertificateSigningRequestInterface
	refusal error
	noWatch error
	status  certificatesv1.CertificateSigningRequestStatus
	made    int
	last    *certificatesv1.CertificateSigningRequest
}

func (s *fakeSigner) Create(_ context.Context, request *certificatesv1.CertificateSigningRequest, _ metav1.CreateOptions) (*certificatesv1.CertificateSigningRequest, error) {
	if s.refusal != nil {
		return nil, s.refusal
	}
	s.made++
	request.Name, request.Status, s.last = fmt.Sprint(request.GenerateName, s.made), s.status, request
	return request, nil
}

func (s *fakeSigner) Get(_ context.Context, name string, _ metav1.GetOptions) (*certificatesv1.CertificateSigningRequest, error) {
	if s.last == nil || s.last.Name != name {
		return nil, apierrors.NewNotFound(certificatesv1.Resource("certificatesigningrequests"), name)
	}
	return s.last, nil
}

// Watch signs the request, and reports that as an event unless noWatch is set.
func (s *fakeSigner) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	s.last.Status.Certificate = []byte("issued later\n")
	if s.noWatch != nil {
		return nil, s.noWatch
	}
	events := watch.NewRaceFreeFake()
	events.Modify(s.last)
	return events, nil
}

func TestCSRClientPollsOnlyIfItCannotWatch(t *testing.T) {
	for _, noWatch := range []error{nil, apierrors.NewBadRequest("no watches")} {
		synctest.Test(t, func(t *testing.T) {
			ca, err := pki.SelfSigned(pki.Request{CommonName: "ca", Lifetime: pki.Day}, time.Now())
			require.NoError(t, err)
			worker, began := &csrClient{csrParams: csrParams{CAs: ca, Identity: pki.Request{CommonName: "system:node:worker"}}}, time.Now()
			text, err := worker.obtain(t.Context(), &fakeSigner{noWatch: noWatch})
			require.NoError(t, err)
			assert.Equal(t, "issued later\n"+string(worker.key), string(text))
			assert.Equal(t, noWatch != nil, time.Since(began) > 0, "whether it paused, on the test's own clock")
		})
	}
}

func TestCSRClientReportsRefusalsAndReusesItsRequest(t *testing.T) {
	ca, err := pki.SelfSigned(pki.Request{CommonName: "ca", Lifetime: pki.Day}, time.Now())
	require.NoError(t, err)
	worker := &csrClient{csrParams: csrParams{CAs: ca, Identity: pki.Request{CommonName: "system:node:worker"}}}
	cluster := &fakeSigner{refusal: apierrors.NewUnauthorized("Unauthorized")}

	_, err = worker.obtain(t.Context(), cluster)
	require.ErrorContains(t, err, "cluster.token")

	cluster.refusal = nil
	cluster.status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateDenied, Message: "unknown host"}}
	for range 3 {
		_, err = worker.obtain(t.Context(), cluster)
		require.ErrorContains(t, err, "request csr-1 is Denied: unknown host")
	}

	cluster.last, cluster.status = nil, certificatesv1.CertificateSigningRequestStatus{Certificate: []byte("issued\n")}
	_, err = worker.obtain(t.Context(), cluster)
	require.ErrorContains(t, err, "not found")
	text, err := worker.obtain(t.Context(), cluster)
	require.NoError(t, err)
	assert.Equal(t, "issued\n"+string(worker.key), string(text))
	assert.Equal(t, 2, cluster.made)
}
