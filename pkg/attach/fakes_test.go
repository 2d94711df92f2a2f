package attach_test

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/cluster"
	talosconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/testutil/capitest"
	"github.com/tholepin/thole/internal/testutil/testconfig"
	"github.com/tholepin/thole/pkg/attach"
)

// fixture is a fake management cluster, and fakes of the managed cluster's Talos and
// Kubernetes APIs. The machines' addresses are never dialled.
type fixture struct {
	cluster.UnimplementedClusterServiceServer
	capitest.Cluster
	t          *testing.T
	management kubernetes.Interface
	options    attach.Options

	mu        sync.Mutex
	objects   []*unstructured.Unstructured
	nodes     []corev1.Node
	forbidden []string
	health    func(*cluster.HealthCheckRequest, cluster.ClusterService_HealthCheckServer) error
}

func newFixture(t *testing.T, version string, sidero bool) *fixture {
	f := &fixture{t: t, Cluster: capitest.Cluster{
		Version: version, Namespace: "team", Name: "prod", Sidero: sidero,
		ControlPlanes: []string{"192.0.2.1", "192.0.2.2"}, Workers: []string{"192.0.2.11", "2001:db8::12"},
	}}
	server := httptest.NewServer(f)
	t.Cleanup(server.Close)
	f.management = kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL, QPS: -1})
	f.Kubeconfig = fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: k, user: u}}],
  clusters: [{name: k, cluster: {server: %q}}], users: [{name: u, user: {}}]}`, server.URL)

	root := testconfig.Secrets(t).Certs.OS
	ca, err := pki.ParseCA(root)
	require.NoError(t, err)
	issued, err := ca.Issue(pki.Request{CommonName: "node", Hosts: []string{"127.0.0.1"}, Server: true, Lifetime: pki.Day}, time.Now())
	require.NoError(t, err)
	pair, err := tls.X509KeyPair(issued, issued)
	require.NoError(t, err)
	f.Talosconfig, err = talosconfig.NewConfig("prod", []string{"stale.invalid"}, root.Crt, pki.Split(issued)).Bytes()
	require.NoError(t, err)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	talos := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(&pair)))
	cluster.RegisterClusterServiceServer(talos, f)
	go talos.Serve(listener) //nolint:errcheck // It ends with the test.
	t.Cleanup(talos.Stop)
	f.options = attach.Options{TalosEndpoints: []string{listener.Addr().String()}, RetryInterval: time.Millisecond}

	f.objects = f.Objects()
	if sidero {
		neutral := f.Cluster
		neutral.Sidero = false
		f.objects = append(f.objects, neutral.Objects()[len(neutral.Objects())-1]) // The kubeconfig.
	}
	return f
}

func (f *fixture) open() (*attach.Cluster, error) {
	opened, err := attach.Open(f.t.Context(), f.management, f.Namespace, f.Name, f.options)
	if err == nil {
		f.t.Cleanup(func() { assert.NoError(f.t, opened.Close()) })
	}
	return opened, err
}

func (f *fixture) mustOpen() *attach.Cluster {
	opened, err := f.open()
	require.NoError(f.t, err)
	return opened
}

// set sets a field to a YAML value in each object whose "Kind/name" has the prefix.
// With no field it removes the objects.
func (f *fixture) set(prefix, field, value string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.objects = slices.DeleteFunc(f.objects, func(o *unstructured.Unstructured) bool {
		matches := strings.HasPrefix(o.GetKind()+"/"+o.GetName(), prefix)
		if matches && field != "" {
			var parsed any
			assert.NoError(f.t, yaml.Unmarshal([]byte(value), &parsed))
			assert.NoError(f.t, unstructured.SetNestedField(o.Object, parsed, strings.Split(field, ".")...))
		}
		return matches && field == ""
	})
}

func (f *fixture) node(name, providerID string, addresses ...string) {
	node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{ProviderID: providerID}}
	for _, address := range addresses {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: address})
	}
	f.nodes = append(f.nodes, node)
}

func (f *fixture) HealthCheck(request *cluster.HealthCheckRequest, stream cluster.ClusterService_HealthCheckServer) error {
	return f.health(request, stream)
}

func (f *fixture) ServeHTTP(out http.ResponseWriter, request *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	out.Header().Set("Content-Type", "application/json")
	switch reply := f.answer(request); {
	case slices.ContainsFunc(f.forbidden, func(word string) bool { return strings.Contains(request.URL.Path, word) }):
		out.WriteHeader(http.StatusForbidden)
	case reply == nil:
		out.WriteHeader(http.StatusNotFound)
	default:
		assert.NoError(f.t, json.NewEncoder(out).Encode(reply))
	}
}

// answer returns the reply to a request, or nil for not found. The kinds of the
// initial objects stay served after those objects are removed.
func (f *fixture) answer(request *http.Request) any {
	path := request.URL.Path
	if path == "/api/v1/nodes" {
		return corev1.NodeList{Items: f.nodes}
	}
	var (
		group     metav1.APIGroup
		resources metav1.APIResourceList
		list      map[string]any
	)
	for _, o := range slices.Concat(f.Objects(), f.objects) {
		switch "/apis/" + o.GroupVersionKind().Group {
		case path:
			group.Versions = []metav1.GroupVersionForDiscovery{{GroupVersion: o.GroupVersionKind().Group + "/v9"}, {GroupVersion: o.GetAPIVersion()}}
		case strings.TrimSuffix(path, "/"+o.GroupVersionKind().Version):
			resources.APIResources = append(resources.APIResources, metav1.APIResource{Name: capitest.Plural(o), Kind: o.GetKind(), Namespaced: o.GetNamespace() != ""})
		}
		if strings.HasSuffix(path, "/"+capitest.Plural(o)) {
			list = map[string]any{"apiVersion": o.GetAPIVersion(), "kind": o.GetKind() + "List"}
		}
	}
	items := []any{}
	for _, o := range f.objects {
		collection := strings.Replace("/"+o.GetAPIVersion()+"/namespaces/"+o.GetNamespace()+"/", "namespaces//", "", 1) + capitest.Plural(o)
		if strings.HasSuffix(path, collection+"/"+o.GetName()) {
			return o.Object
		}
		if strings.HasSuffix(path, collection) && request.FormValue("labelSelector") == "cluster.x-k8s.io/cluster-name="+o.GetLabels()["cluster.x-k8s.io/cluster-name"] {
			items = append(items, o.Object)
		}
	}
	switch {
	case group.Versions != nil:
		return group
	case resources.APIResources != nil:
		return resources
	case list != nil:
		list["items"] = items
		return list
	default:
		return nil
	}
}
