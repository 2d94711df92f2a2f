//go:build e2e

package kube_test

import (
	"bytes"
	"context"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"

	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/test/e2e/bareapi"
)

func TestMain(m *testing.M) { bareapi.Main(m) }

func TestElection(t *testing.T) {
	api := bareapi.Start(t)
	leases := api.CoordinationV1().Leases(metav1.NamespaceSystem)
	holder := func(t *testing.T, name string) string {
		lease, err := leases.Get(t.Context(), name, metav1.GetOptions{})
		require.NoError(t, err)
		return *lease.Spec.HolderIdentity
	}
	_, err := leases.Create(t.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "free"}}, metav1.CreateOptions{})
	require.NoError(t, err)

	for _, name := range []string{"absent", "free"} {
		t.Run("a stop during the write that takes the Lease releases it: "+name, func(t *testing.T) {
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			written, overtaken := make(chan struct{}), make(chan struct{})
			overtake := sync.OnceFunc(func() { close(overtaken) })
			access := through(t, api, func(forward http.Handler, w http.ResponseWriter, r *http.Request) {
				switch {
				case ctx.Err() != nil:
					defer overtake()
				case r.Method != http.MethodGet:
					defer close(written)
					stop()
					// The write is slow, so that a release which does not wait for it comes first.
					select {
					case <-overtaken:
					case <-time.After(200 * time.Millisecond):
					}
				}
				forward.ServeHTTP(w, r)
			})
			election := kube.Election{Lease: name, Node: "a", Duration: time.Hour, Retry: 50 * time.Millisecond}
			require.NoError(t, election.Run(ctx, access, leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}}))
			<-written
			assert.Empty(t, holder(t, name))
		})
	}

	t.Run("a leader that was cut off does not release its successor's Lease", func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		var cutOff atomic.Bool
		access := through(t, api, func(forward http.Handler, w http.ResponseWriter, r *http.Request) {
			if cutOff.Load() && ctx.Err() == nil {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			forward.ServeHTTP(w, r)
		})
		election := kube.Election{Lease: "taken", Node: "a", Duration: time.Hour, Retry: 50 * time.Millisecond}
		require.NoError(t, election.Run(ctx, access, leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) {
				defer stop()
				cutOff.Store(true)
				_, err := leases.Patch(t.Context(), "taken", types.MergePatchType, []byte(`{"spec": {"holderIdentity": "b"}}`), metav1.PatchOptions{})
				assert.NoError(t, err)
			},
			OnStoppedLeading: func() {},
		}))
		assert.Equal(t, "b", holder(t, "taken"))
	})
}

// through returns access to the API server through a proxy, which hands each request to handle.
// A request that has arrived is carried out even if its client hangs up, as a write is once etcd has it.
func through(t *testing.T, api *bareapi.Server, handle func(forward http.Handler, w http.ResponseWriter, r *http.Request)) resources.Access {
	target, err := url.Parse(api.Access.Server)
	require.NoError(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport, err = rest.TransportFor(api.REST())
	require.NoError(t, err)
	proxy := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		r = r.WithContext(t.Context())
		r.Body = io.NopCloser(bytes.NewReader(body))
		handle(forward, w, r)
	}))
	t.Cleanup(proxy.Close)
	access := api.Access
	access.Server, access.CAs = proxy.URL, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw}))
	return access
}
