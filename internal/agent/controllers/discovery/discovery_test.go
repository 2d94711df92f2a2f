package discovery

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/kubespan"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/discovery"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

const kubernetesOnly = `cluster: {discovery: {registries: {kubernetes: {disabled: false}, service: {disabled: true}}}}`

// agent is the controllers of one node, on a clock that tests can set forward.
type agent struct {
	*reconciletest.Env
	disk  *store.Store
	nodes *kube.Nodes
	ahead atomic.Int64
	stop  func()
}

func startAgent(t *testing.T, disk *store.Store, node render.Node) *agent {
	if disk == nil {
		var err error
		disk, err = store.Open(t.TempDir())
		require.NoError(t, err)
	}
	a := &agent{Env: reconciletest.New(t), disk: disk, nodes: kube.NewNodes()}
	a.SetNode(node)
	a.stop = a.Start(Controllers(disk, a.nodes, "Debian", func() time.Time { return time.Now().Add(time.Duration(a.ahead.Load())) })...)
	return a
}

func (a *agent) expectMembers(names ...string) {
	a.Eventually(func(t *assert.CollectT) { assert.ElementsMatch(t, names, ids(resources.Members.List(a))) })
}

func (a *agent) expectDiagnostics(want ...string) {
	a.Eventually(func(t *assert.CollectT) { assert.ElementsMatch(t, want, ids(resources.Diagnostics.List(a))) })
}

func ids[S any](items []resources.Item[S]) (all []string) {
	for _, item := range items {
		all = append(all, item.ID)
	}
	return all
}

func nodeObject(name, id, addresses string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Annotations: map[string]string{idKey: id, addressesKey: addresses}}}
}

func TestLocalAffiliate(t *testing.T) {
	node := testconfig.Node(t, machine.TypeControlPlane, kubernetesOnly, `machine:
  kubelet: {nodeIP: {validSubnets: [192.168.0.0/16]}}
  network: {kubespan: {enabled: true, advertiseKubernetesNetworks: true, filters: {endpoints: [0.0.0.0/0, "!192.168.0.0/16"]}}}`)
	node.Host.Addresses = append(node.Host.Addresses, netip.MustParseAddr("10.244.0.1"), netip.MustParseAddr("192.168.1.2"))
	start := func(disk *store.Store) *agent {
		a := startAgent(t, disk, node)
		a.Eventually(func(t *assert.CollectT) { assert.Contains(t, a.Wait("local-affiliate").Reason, "identity") })
		resources.KubeSpanIdentity.Put(a, kubespan.IdentitySpec{PublicKey: "key", Address: netip.MustParsePrefix("fd00::1/64")})
		resources.PublicAddress.Put(a, resources.ObservedAddress{Address: netip.MustParseAddr("203.0.113.7")})
		return a
	}
	expect := func(a *agent) string {
		a.expectMembers("node-1")
		id := resources.Identity.Get(a).NodeID
		a.Eventually(func(t *assert.CollectT) {
			assert.Equal(t, map[string]string{
				idKey: id, addressesKey: "192.168.1.2,198.51.100.10,2001:db8::10", portKey: "6443", meshIPKey: "fd00::1", publicKeyKey: "key",
				prefixesKey: "10.244.0.0/24", endpointsKey: "198.51.100.10:51820,203.0.113.7:51820", excludedKey: "",
			}, annotate(*resources.Affiliates.ID(id).Get(a)))
		})
		return id
	}

	first := start(nil)
	resources.NodeStatuses.ID("node-1").Put(first, k8s.NodeStatusSpec{PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/24")}})
	id := expect(first)
	first.stop()
	assert.Equal(t, id, expect(start(first.disk)), "the ID and the pod subnet outlast a restart")
}

func TestPull(t *testing.T) {
	node := testconfig.Node(t, machine.TypeWorker, kubernetesOnly)
	a := startAgent(t, nil, node)
	controlPlane := nodeObject("cp", "one", "192.0.2.1,oops")
	controlPlane.Labels = map[string]string{oldControlPlaneLabel: ""}
	for _, object := range []*corev1.Node{controlPlane, nodeObject("w", "two", "192.0.2.2"), nodeObject("plain", "", ""), nodeObject("node-1", "earlier", "")} {
		a.nodes.Set(object)
	}
	a.expectMembers("node-1", "cp", "w")
	a.expectDiagnostics("node-annotations-cp")
	assert.Equal(t, []string{"k8s/one", "k8s/two"}, ids(resources.RawAffiliates.List(a)))
	a.Eventually(func(t *assert.CollectT) { assert.Equal(t, []string{"192.0.2.1"}, resources.ControlPlaneHosts(a)) })

	assert.Equal(t, []string{"cp"}, ids(resources.ControlPlaneMembers.List(a)))

	// A copied ID takes nothing from the Node that had it first.
	a.nodes.Set(nodeObject("copy", "two", "192.0.2.66"))
	a.expectDiagnostics("node-annotations-cp", "node-id-shared-two")
	assert.Equal(t, "192.0.2.2", join(resources.Members.ID("w").Get(a).Addresses))
	a.nodes.Replace(controlPlane, nodeObject("copy", "two", "192.0.2.66"))
	a.expectMembers("node-1", "cp", "copy")

	node.Discovery.Kubernetes = false
	a.SetNode(node)
	a.expectMembers("node-1")
	a.expectDiagnostics()
	a.Eventually(func(t *assert.CollectT) { assert.Empty(t, resources.ControlPlaneHosts(a)) })
	assert.Empty(t, resources.ControlPlaneMembers.List(a))
	node.Discovery.Kubernetes = true
	a.SetNode(node)
	a.expectMembers("node-1", "cp", "copy")
}

func TestMembersOutlastARestartUntilKubernetesAnswers(t *testing.T) {
	node := testconfig.Node(t, machine.TypeWorker, kubernetesOnly)
	a := startAgent(t, nil, node)
	a.nodes.Set(nodeObject("stays", "one", "192.0.2.1"))
	a.nodes.Set(nodeObject("goes", "two", "192.0.2.2"))
	a.Eventually(func(t *assert.CollectT) {
		stored, err := membersEntry.Load(a.disk)
		require.NoError(t, err)
		require.NotNil(t, stored)
		assert.Len(t, stored.Records, 2)
	})
	a.stop()

	a = startAgent(t, a.disk, node)
	a.expectMembers("node-1", "stays", "goes")
	a.nodes.Replace(nodeObject("stays", "one", "192.0.2.1"))
	a.expectMembers("node-1", "stays")

	// Losing the credentials says nothing about the Nodes.
	a.nodes.Clear()
	a.nodes.Set(nodeObject("later", "three", "192.0.2.3"))
	a.expectMembers("node-1", "stays", "later")

	resources.Model.Remove(a)
	a.expectMembers()
	a.Eventually(func(t *assert.CollectT) {
		assert.NoFileExists(t, a.disk.Path("members.json"))
		assert.NoFileExists(t, a.disk.Path("node-id.json"))
	})
}

type countingWriter int

func (c *countingWriter) Put(resource.Resource)   { *c++ }
func (c *countingWriter) Remove(resource.Pointer) { *c++ }

func TestAChangeWritesTheSameAtAnySize(t *testing.T) {
	writes := func(size int) (count countingWriter) {
		d := newDirectory()
		set := func(i int, hostname string) {
			d.set(origin{fromKubernetes, fmt.Sprint(i)}, cluster.AffiliateSpec{NodeID: fmt.Sprint(i), Nodename: fmt.Sprint(i), Hostname: hostname})
		}
		for i := range size {
			set(i, "before")
		}
		d.publish(new(countingWriter))
		set(0, "before")
		d.publish(&count)
		assert.Zero(t, count)
		set(0, "after")
		d.publish(&count)
		return count
	}
	assert.NotZero(t, writes(50))
	assert.Equal(t, writes(50), writes(5000))
}

// lenient ignores the removal of a missing resource, as reconcile.Pass does.
type lenient struct{ *reconciletest.Env }

func (l lenient) Remove(ptr resource.Pointer) {
	if _, exists := l.Lookup(ptr); exists {
		l.Env.Remove(ptr)
	}
}

func TestMerge(t *testing.T) {
	env, d := lenient{reconciletest.New(t)}, newDirectory()
	at := func(text string) []netip.Addr { return []netip.Addr{netip.MustParseAddr(text)} }
	d.set(origin{fromService, "old"}, cluster.AffiliateSpec{NodeID: "old", Nodename: "a"})
	d.set(origin{fromService, "new"}, cluster.AffiliateSpec{NodeID: "new", Nodename: "a", Hostname: "second", OperatingSystem: "second", Addresses: at("192.0.2.2")})
	d.publish(env)
	assert.Equal(t, "new", resources.Members.ID("a").Get(env).NodeID)

	d.set(origin{fromKubernetes, "a"}, cluster.AffiliateSpec{NodeID: "new", Nodename: "a", Hostname: "first", OperatingSystem: "first", Addresses: at("192.0.2.1")})
	d.set(origin{fromService, "newest"}, cluster.AffiliateSpec{NodeID: "newest", Nodename: "a"})
	d.publish(env)
	assert.Equal(t, &cluster.MemberSpec{NodeID: "new", Hostname: "second", OperatingSystem: "first", Addresses: append(at("192.0.2.1"), at("192.0.2.2")...)},
		resources.Members.ID("a").Get(env))
	assert.Equal(t, at("192.0.2.1"), resources.RawAffiliates.ID("k8s/new").Get(env).Addresses)
}

func TestPush(t *testing.T) {
	patches, failures := make(chan string, 100), atomic.Int32{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if failures.Add(-1) >= 0 {
			http.Error(w, "not now", http.StatusInternalServerError)
			return
		}
		body, _ := io.ReadAll(r.Body)
		patches <- r.Method + " " + r.URL.Path + " " + string(body)
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"apiVersion":"v1","kind":"Node"}`)
	}))
	defer server.Close()

	node := testconfig.Node(t, machine.TypeWorker, kubernetesOnly)
	a := startAgent(t, nil, node)
	// A pass may repeat a patch that the Node does not show yet.
	expectPatch := func(annotations string) {
		t.Helper()
		a.Eventually(func(t *assert.CollectT) {
			require.NotEmpty(t, patches)
			assert.Equal(t, `PATCH /api/v1/nodes/node-1 {"metadata":{"annotations":{`+annotations+`}}}`, <-patches)
		})
	}
	a.expectMembers("node-1")
	id, addresses := resources.Identity.Get(a).NodeID, "198.51.100.10,2001:db8::10"

	failures.Store(2)
	resources.KubeAccess.Put(a, resources.Access{Server: server.URL})
	a.nodes.Set(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}})
	expectPatch(fmt.Sprintf(`%q:%q,%q:%q`, idKey, id, addressesKey, addresses))
	assert.NotZero(t, a.Logs.FilterMessageSnippet("annotate Node node-1").Len())

	own := nodeObject("node-1", id, addresses)
	own.Annotations[portKey], own.Annotations["someone/else"] = "6443", "kept"
	a.nodes.Set(own)
	expectPatch(fmt.Sprintf(`%q:null`, portKey))

	// Another host of the same name is overwritten once, and then reported.
	a.nodes.Set(nodeObject("node-1", "rival", addresses))
	expectPatch(fmt.Sprintf(`%q:%q`, idKey, id))
	a.nodes.Set(own)
	expectPatch(fmt.Sprintf(`%q:null`, portKey))
	a.nodes.Set(nodeObject("node-1", "rival", addresses))
	a.expectDiagnostics("node-shared")

	node.Discovery.Kubernetes = false
	a.SetNode(node)
	expectPatch(fmt.Sprintf(`%q:null,%q:null`, idKey, addressesKey))
}

// serve runs a discovery service until stop is called.
func serve(t *testing.T, address string) (bound string, stop func()) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- discovery.Server{MaxAffiliates: 10}.Serve(ctx, listener) }()
	return listener.Addr().String(), func() { cancel(); assert.NoError(t, <-ended) }
}

func TestService(t *testing.T) {
	address, stopService := serve(t, "127.0.0.1:0")
	config := testconfig.Node(t, machine.TypeWorker, fmt.Sprintf(`cluster: {discovery: {registries: {service: {endpoint: "http://%s"}}}}`, address))
	start := func(name, addr string) *agent {
		node := config
		node.Host.Hostname, node.Host.Addresses = name, []netip.Addr{netip.MustParseAddr(addr)}
		return startAgent(t, nil, node)
	}
	a, b, c := start("a", "192.0.2.1"), start("b", "192.0.2.2"), start("c", "192.0.2.3")
	a.expectMembers("a", "b", "c")

	twin := start("a", "192.0.2.4")
	a.expectDiagnostics("node-name-taken-a")
	resources.Model.Remove(twin)
	a.expectDiagnostics()

	// An agent that stops stays listed, even by a service that has restarted.
	c.stop()
	stopService()
	a.Eventually(func(t *assert.CollectT) { assert.True(t, a.Wait("discovery-service").Failing) })
	_, stopService = serve(t, address)
	defer stopService()
	start("d", "192.0.2.5")
	a.expectMembers("a", "b", "c", "d")
	b.expectMembers("a", "b", "c", "d")

	a.ahead.Store(int64(serviceGrace))
	start("e", "192.0.2.6")
	a.expectMembers("a", "b", "d", "e")
}
