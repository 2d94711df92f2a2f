package kubelet

import (
	"context"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/resources"
)

func TestAWorkerWaitsUntilItsTokenMayRequestACertificate(t *testing.T) {
	const token = "abcdef.0123456789abcdef"
	var status atomic.Int32
	status.Store(http.StatusUnauthorized)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "GET /apis/certificates.k8s.io/v1/certificatesigningrequests", r.Method+" "+r.URL.Path)
		assert.Equal(t, "Bearer "+token, r.Header.Get("Authorization"))
		code := int(status.Load())
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		if code == http.StatusOK {
			fmt.Fprint(w, `{}`)
		} else {
			fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": %d, "message": %q}`, code, http.StatusText(code))
		}
	}))
	t.Cleanup(server.Close)
	access := resources.Access{Server: server.URL, CAs: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))}

	env := reconciletest.New(t)
	env.Start(reconcile.Controller{Name: "join", Reconcile: func(_ context.Context, p *reconcile.Pass) error { return awaitToken(p, access, token) }})
	expect := func(reason string) {
		env.Eventually(func(t *assert.CollectT) { assert.Equal(t, resources.Wait{Reason: reason}, env.Wait("join")) })
	}
	expect("waiting for the cluster to accept the kubelet (it does not accept cluster.token: Unauthorized)")
	status.Store(http.StatusForbidden)
	expect("waiting for the cluster to accept the kubelet (Forbidden)")
	status.Store(http.StatusOK)
	expect("")
}
