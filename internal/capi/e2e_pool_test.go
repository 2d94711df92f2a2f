//go:build e2e

package capi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/tholepin/thole/internal/capi/v1alpha1"
	"github.com/tholepin/thole/internal/cluster/member"
	"github.com/tholepin/thole/test/e2e/bareapi"
	"github.com/tholepin/thole/test/e2e/harness"
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	bareapi.Main(m)
}

// coreCRD stands for one of Cluster API's, whose objects the tests write by themselves.
const coreCRD = `
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.cluster.x-k8s.io}
spec:
  group: cluster.x-k8s.io
  scope: Namespaced
  names: {kind: %[1]s, plural: %[2]s}
  versions: [{name: v1beta2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`

// management is a real API server with the provider's CRDs.
type management struct {
	*bareapi.Server
	api client.Client
}

func startManagement(t testing.TB) management {
	server := bareapi.Start(t)
	components, err := Components("thole")
	require.NoError(t, err)
	server.Kubectl("apply", "--filename=-").With(string(components) + fmt.Sprintf(coreCRD, "Cluster", "clusters") + fmt.Sprintf(coreCRD, "Machine", "machines")).Run(t)
	server.Kubectl("wait", "--for=condition=Established", "crd", "--all").Run(t)
	scheme, err := newScheme()
	require.NoError(t, err)
	api, err := client.New(server.REST(), client.Options{Scheme: scheme})
	require.NoError(t, err)
	return management{server, api}
}

// pool is a namespace with a Cluster, and fake hosts.
type pool struct {
	management
	client.Client
	t       testing.TB
	options Options

	mu    sync.Mutex
	hosts map[netip.Addr]*fakeHost
	// write is called before each change to an object or a host, and can refuse it.
	write func() error
}

func (m management) newPool(t testing.TB, namespace string) *pool {
	p := &pool{
		management: m, Client: client.NewNamespacedClient(m.api, namespace), t: t, hosts: map[netip.Addr]*fakeHost{}, write: func() error { return nil },
		options: Options{Namespace: namespace, MetricsAddress: "0", ReleaseTimeout: time.Hour, ProbePeriod: 200 * time.Millisecond},
	}
	p.create(&corev1.Namespace{ObjectMeta: named(namespace)})
	cluster := &clusterv1.Cluster{ObjectMeta: named("prod")}
	cluster.Status.Initialization.InfrastructureProvisioned = new(true)
	p.create(cluster, &corev1.Secret{ObjectMeta: named("credential")}, &corev1.Secret{ObjectMeta: named("bootstrap"), Data: map[string][]byte{"value": []byte("good")}})
	return p
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func (p *pool) create(objects ...client.Object) {
	for _, object := range objects {
		require.NoError(p.t, p.Create(p.t.Context(), object))
	}
}

func (p *pool) kubectl(args ...string) harness.Command {
	return p.Kubectl(append([]string{"--namespace", p.options.Namespace}, args...)...)
}

func (p *pool) patch(object, patch string) harness.Command {
	text, err := yaml.YAMLToJSON([]byte(patch))
	require.NoError(p.t, err)
	return p.kubectl("patch", object, "--type=merge", "--patch", string(text))
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// start runs a manager until stop is called, or the test ends.
func (p *pool) start() (stop func()) {
	settings := rest.CopyConfig(p.REST())
	settings.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Method != http.MethodGet {
				if err := p.write(); err != nil {
					return nil, err
				}
			}
			return next.RoundTrip(r)
		})
	})
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() {
		done <- run(ctx, settings, p.options, logr.Discard(), func(address netip.Addr, _ *corev1.Secret) (hostAPI, error) {
			p.mu.Lock()
			defer p.mu.Unlock()
			return p.hosts[address], nil
		})
	}()
	stop = sync.OnceFunc(func() { cancel(); assert.NoError(p.t, <-done) })
	p.t.Cleanup(stop)
	return stop
}

// fakeHost fails the test where a real host would refuse.
type fakeHost struct {
	pool        *pool
	seen        member.PoolObservation
	dead        bool
	etcdRefusal error
	// configs and resets count what the host has been given.
	configs, resets int
}

func (p *pool) addHost(name string, changes ...func(*v1alpha1.TholeHost)) *fakeHost {
	p.mu.Lock()
	address := netip.AddrFrom4([4]byte{198, 18, byte(len(p.hosts) >> 8), byte(len(p.hosts))})
	h := &fakeHost{pool: p}
	h.seen.ProviderID, h.seen.Hostname, h.seen.CPUs, h.seen.MemoryBytes, h.seen.Host.Addresses = "thole://"+name, name, 4, 8<<30+5, []netip.Addr{address}
	p.hosts[address] = h
	p.mu.Unlock()
	object := &v1alpha1.TholeHost{ObjectMeta: named(name), Spec: v1alpha1.TholeHostSpec{Address: address.String(), ProviderID: h.seen.ProviderID, CredentialSecret: "credential"}}
	for _, change := range changes {
		change(object)
	}
	p.create(object)
	return h
}

func (h *fakeHost) with(change func()) {
	h.pool.mu.Lock()
	defer h.pool.mu.Unlock()
	change()
}

func (h *fakeHost) counts() (configsAndResets [2]int) {
	h.with(func() { configsAndResets = [2]int{h.configs, h.resets} })
	return configsAndResets
}

func (h *fakeHost) Observe(context.Context) (seen member.PoolObservation, err error) {
	h.with(func() {
		if seen = h.seen; h.dead {
			err = errors.New("connection refused")
		}
	})
	return seen, err
}

func (h *fakeHost) Configure(_ context.Context, claim string, config []byte) error {
	err := h.pool.write()
	h.with(func() {
		switch {
		case err != nil:
		case h.seen.Configured || h.seen.Claim.Leftovers != "" || h.seen.Claim.ID != "" && h.seen.Claim.ID != claim:
			h.pool.t.Errorf("host %s, which has %+v, was given a config for claim %s", h.seen.Hostname, h.seen.Claim, claim)
		case string(config) != "good":
			h.seen.Claim.ID, err = claim, status.Error(codes.InvalidArgument, "machine.type: is not known")
		default:
			h.seen.Claim.ID, h.seen.Configured = claim, true
			h.configs++
		}
	})
	return err
}

func (h *fakeHost) LeaveEtcd(context.Context, string) (err error) {
	h.with(func() { err = h.etcdRefusal })
	return err
}

func (h *fakeHost) Release(_ context.Context, claim string) error {
	err := h.pool.write()
	h.with(func() {
		if err == nil && assert.Equal(h.pool.t, h.seen.Claim.ID, claim) {
			h.seen.Claim.ID, h.seen.Claim.Leftovers, h.seen.Configured = "", "", false
			h.resets++
		}
	})
	return err
}

// addMachine does what Cluster API does for a MachineDeployment.
func (p *pool) addMachine(name string, changes ...func(*clusterv1.Machine, *v1alpha1.TholeMachine)) {
	owner := &clusterv1.Machine{ObjectMeta: named(name), Spec: clusterv1.MachineSpec{
		ClusterName: "prod", Bootstrap: clusterv1.Bootstrap{DataSecretName: new("bootstrap")},
		InfrastructureRef: clusterv1.ContractVersionedObjectReference{APIGroup: v1alpha1.GroupVersion.Group, Kind: "TholeMachine", Name: name},
	}}
	m := &v1alpha1.TholeMachine{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{clusterv1.ClusterNameLabel: "prod"}}}
	for _, change := range changes {
		change(owner, m)
	}
	p.create(owner)
	m.OwnerReferences = []metav1.OwnerReference{{APIVersion: clusterv1.GroupVersion.String(), Kind: "Machine", Name: name, UID: owner.UID}}
	p.create(m)
}

func readyOf(conditions []metav1.Condition) string {
	if c := meta.FindStatusCondition(conditions, clusterv1.ReadyCondition); c != nil {
		return c.Reason + ": " + c.Message
	}
	return ""
}

// machine waits until a machine's reason and message match a pattern.
func (p *pool) machine(name, pattern string) (m v1alpha1.TholeMachine) {
	p.t.Helper()
	harness.Eventually(p.t, func(c *assert.CollectT) {
		m = v1alpha1.TholeMachine{}
		require.NoError(c, p.Get(p.t.Context(), client.ObjectKey{Name: name}, &m))
		assert.Regexp(c, "^"+pattern, readyOf(m.Status.Conditions))
	})
	return m
}

// host waits until a host's state, reason and message match a pattern.
func (p *pool) host(name, pattern string) (h v1alpha1.TholeHost) {
	p.t.Helper()
	harness.Eventually(p.t, func(c *assert.CollectT) {
		h = v1alpha1.TholeHost{}
		require.NoError(c, p.Get(p.t.Context(), client.ObjectKey{Name: name}, &h))
		assert.Regexp(c, "^"+pattern, fmt.Sprint(h.Status.State, " ", readyOf(h.Status.Conditions)))
	})
	return h
}

// provisioned returns how many machines are, and how many exist.
func (p *pool) provisioned() (done, all int) {
	var machines v1alpha1.TholeMachineList
	require.NoError(p.t, p.List(p.t.Context(), &machines))
	hosts := map[string]bool{}
	for _, m := range machines.Items {
		if m.Status.Initialization.Provisioned && m.DeletionTimestamp == nil {
			assert.False(p.t, hosts[m.Spec.Host.Name], "two machines have %s", m.Spec.Host.Name)
			hosts[m.Spec.Host.Name] = true
		}
	}
	return len(hosts), len(machines.Items)
}
