//go:build e2e

package capi

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tholepin/thole/internal/capi/v1alpha1"
	"github.com/tholepin/thole/test/e2e/harness"
)

func TestProvider(t *testing.T) {
	m := startManagement(t)
	for name, test := range map[string]func(*testing.T, *pool){
		"choice": choice, "offers": offers, "refused": refused, "reset": resetByHand, "dead": deadHost, "taken-out": takenOut,
		"quorum": quorum, "twice": registeredTwice, "kills": kills, "move": move, "cluster": cluster,
	} {
		t.Run(name, func(t *testing.T) { test(t, m.newPool(t, name)) })
	}
}

func choice(t *testing.T, p *pool) {
	place := func(gpu, domain string) func(*v1alpha1.TholeHost) {
		return func(h *v1alpha1.TholeHost) { h.Labels, h.Spec.FailureDomain = map[string]string{"gpu": gpu}, domain }
	}
	wantsGPU := func(owner *clusterv1.Machine, m *v1alpha1.TholeMachine) {
		owner.Spec.FailureDomain, m.Spec.HostSelector = "b", &metav1.LabelSelector{MatchLabels: map[string]string{"gpu": "yes"}}
	}
	p.addHost("plain", place("no", "b"))
	p.addHost("elsewhere", place("yes", "a"))
	p.start()
	p.host("plain", "Available")
	p.host("elsewhere", "Available")
	p.addMachine("m", wantsGPU)
	p.machine("m", "NoHostAvailable: .* with the labels gpu=yes in failure domain b")

	host := p.addHost("right", place("yes", "b"))
	m := p.machine("m", "Provisioned")
	assert.Equal(t, "thole://right/"+m.Spec.Host.ClaimID+" b [{Hostname right} {InternalIP 198.18.0.2}]", fmt.Sprint(m.Spec.ProviderID, " ", m.Status.FailureDomain, " ", m.Status.Addresses))
	p.host("right", "Claimed Claimed")
	assert.Regexp(t, `right +Claimed +prod +m +4 +8Gi +198.18.0.2`, p.kubectl("get", "tholehosts").Run(t))

	p.kubectl("delete", "secret/bootstrap", "secret/credential", "machine/m", "cluster/prod").Run(t)
	p.kubectl("delete", "tholemachine", "m").Run(t)
	assert.Equal(t, [2]int{1, 1}, host.counts())
	assert.Empty(t, p.host("right", "Unavailable Unreachable: .*credential").Finalizers)
}

func offers(t *testing.T, p *pool) {
	host := p.addHost("h", func(h *v1alpha1.TholeHost) { h.Spec.Cordoned = true })
	p.addMachine("m")
	p.start()
	for want, change := range map[string]func(on bool){
		"Unreachable: .*connection refused": func(on bool) { host.dead = on },
		"ChecksFailed: .*runc is missing":   func(on bool) { host.seen.Problems = map[bool][]string{true: {"runc is missing"}}[on] },
		"ConfiguredElsewhere":               func(on bool) { host.seen.Configured = on },
		"ClaimedElsewhere: .*id: theirs":    func(on bool) { host.seen.Claim.ID = map[bool]string{true: "theirs"}[on] },
	} {
		host.with(func() { change(true) })
		p.host("h", "Unavailable "+want)
		host.with(func() { change(false) })
		p.kubectl("annotate", "--overwrite", "tholehost", "h", "look="+want).Run(t)
		p.host("h", "Cordoned")
	}
	p.machine("m", "NoHostAvailable")
	assert.Zero(t, host.counts())
	p.patch("tholehost/h", "{spec: {cordoned: false}}").Run(t)
	p.machine("m", "Provisioned")

	assert.Contains(t, p.patch("tholehost/h", "{spec: {providerID: other}}").Fail(t), "another host has this name")
	assert.Contains(t, p.patch("tholehost/h", "{spec: {address: node1}}").Fail(t), "must be an IP address")
}

func refused(t *testing.T, p *pool) {
	p.patch("secret/bootstrap", "{stringData: {value: bad}}").Run(t)
	p.addHost("h")
	p.addMachine("m")
	p.start()
	assert.False(t, p.machine("m", "ConfigRefused: .*Secret bootstrap.*machine.type").Status.Initialization.Provisioned)
	p.patch("secret/bootstrap", "{stringData: {value: good}}").Run(t)
	p.machine("m", "Provisioned")
}

func (p *pool) oneMachine() (host *fakeHost, stop func()) {
	host = p.addHost("h")
	p.addMachine("m")
	stop = p.start()
	p.machine("m", "Provisioned")
	return host, stop
}

func resetByHand(t *testing.T, p *pool) {
	host, _ := p.oneMachine()
	host.with(func() { host.seen.Configured, host.seen.Claim.Leftovers = false, "a reset keeps the volumes" })
	p.machine("m", "HostWasReset")
	p.kubectl("delete", "tholemachine", "m").Run(t)
	assert.Equal(t, [2]int{1, 1}, host.counts())
}

func deadHost(t *testing.T, p *pool) {
	p.options.ReleaseTimeout = time.Second
	host, _ := p.oneMachine()
	host.with(func() { host.dead = true })
	p.kubectl("delete", "tholemachine", "m").Run(t)
	p.addMachine("next")
	p.machine("next", "NoHostAvailable")
	p.host("h", "Releasing Unreachable")

	host.with(func() { host.dead = false })
	p.machine("next", "Provisioned")
	assert.Equal(t, [2]int{2, 1}, host.counts())

	host.with(func() { host.dead = true })
	p.kubectl("delete", "tholehost/h", "tholemachine/next").Run(t)
}

func quorum(t *testing.T, p *pool) {
	p.options.ReleaseTimeout = time.Nanosecond
	host, _ := p.oneMachine()
	host.with(func() { host.etcdRefusal = errors.New("it would cost the quorum") })
	p.kubectl("delete", "tholemachine", "m").Run(t)
	p.host("h", "Releasing CannotReset: .*cost the quorum")
	assert.Equal(t, [2]int{1, 0}, host.counts())
	p.kubectl("delete", "cluster", "prod").Run(t)
	p.host("h", "Available")
}

// takenOut has a host whose own deletion is overdue by the time that its machine goes.
func takenOut(t *testing.T, p *pool) {
	p.options.ReleaseTimeout = time.Nanosecond
	host, _ := p.oneMachine()
	p.kubectl("delete", "tholehost", "h", "--wait=false").Run(t)
	p.host("h", "Claimed InUse: .*Machine m")
	assert.Equal(t, [2]int{1, 0}, host.counts())
	p.kubectl("delete", "tholemachine/m", "tholehost/h").Run(t)
	assert.Equal(t, [2]int{1, 1}, host.counts())
}

func registeredTwice(t *testing.T, p *pool) {
	p.options.ProbePeriod = time.Hour
	host := p.addHost("h")
	p.create(&v1alpha1.TholeHost{ObjectMeta: named("again"), Spec: v1alpha1.TholeHostSpec{Address: "198.18.0.0", ProviderID: "thole://h", CredentialSecret: "credential"}})
	p.start()
	p.host("h", "Available")
	p.host("again", "Available")
	p.addMachine("first")
	other := map[string]string{"h": "again", "again": "h"}[p.machine("first", "Provisioned").Spec.Host.Name]
	p.addMachine("second")
	p.host(other, "Unavailable ClaimedElsewhere")
	p.machine("second", "NoHostAvailable")
	assert.Equal(t, [2]int{1, 0}, host.counts())
}

// kills ends the manager after every single write, to an object or to a host.
func kills(t *testing.T, p *pool) {
	var writes atomic.Int32
	p.write = func() error {
		if writes.Add(1) > 1 {
			return errors.New("the manager was killed")
		}
		return nil
	}
	until := func(done func() bool) {
		for !done() {
			writes.Store(0)
			stop := p.start()
			// A second attempt shows that the first write has been sent.
			require.Eventually(t, func() bool { return writes.Load() > 1 || done() }, harness.Patience, 5*time.Millisecond)
			stop()
		}
	}
	has := func(done, all int) func() bool {
		return func() bool { d, a := p.provisioned(); return d == done && a == all }
	}
	hosts := []*fakeHost{p.addHost("a"), p.addHost("b")}
	for _, name := range []string{"x", "y", "z"} {
		p.addMachine(name)
	}
	until(has(2, 3))
	p.kubectl("delete", "tholemachine", "--wait=false", p.host("a", "").Spec.Claim.TholeMachine).Run(t)
	until(has(2, 2))
	p.kubectl("delete", "tholemachines", "--all", "--wait=false").Run(t)
	until(has(0, 0))
	assert.Equal(t, [][2]int{{2, 2}, {1, 1}}, [][2]int{hosts[0].counts(), hosts[1].counts()})
}

// move does what "clusterctl move" does, with both managers at work. The host goes first.
func move(t *testing.T, from *pool) {
	host, stop := from.oneMachine()
	from.patch("cluster/prod", "{spec: {paused: true}}").Run(t)
	var m v1alpha1.TholeMachine
	harness.Eventually(t, func(c *assert.CollectT) {
		require.NoError(c, from.Get(t.Context(), client.ObjectKey{Name: "m"}, &m))
		assert.True(c, meta.IsStatusConditionTrue(m.Status.Conditions, clusterv1.PausedCondition))
	})
	h := from.host("h", "Claimed")
	from.kubectl("delete", "tholemachine", "m", "--wait=false").Run(t)
	from.patch("tholemachine/m", "{metadata: {finalizers: null}}").Run(t)
	from.host("h", "Claimed MachineMissing")
	stop()

	to := from.newPool(t, "moved")
	to.hosts = from.hosts
	to.start()
	to.create(&v1alpha1.TholeHost{ObjectMeta: metav1.ObjectMeta{Name: "h", Finalizers: h.Finalizers}, Spec: h.Spec})
	to.addMachine("other")
	to.host("h", "Claimed MachineMissing")
	to.addMachine("m", func(_ *clusterv1.Machine, moved *v1alpha1.TholeMachine) {
		moved.Spec, moved.Finalizers = m.Spec, m.Finalizers
	})
	assert.Equal(t, m.Status.Addresses, to.machine("m", "Provisioned").Status.Addresses)
	to.host("h", "Claimed Claimed")
	to.machine("other", "NoHostAvailable")
	assert.Equal(t, [2]int{1, 0}, host.counts())
}

func cluster(t *testing.T, p *pool) {
	p.create(&v1alpha1.TholeCluster{
		ObjectMeta: metav1.ObjectMeta{Name: "prod", OwnerReferences: []metav1.OwnerReference{{APIVersion: clusterv1.GroupVersion.String(), Kind: "Cluster", Name: "prod", UID: "1"}}},
		Spec:       v1alpha1.TholeClusterSpec{FailureDomains: []clusterv1.FailureDomain{{Name: "a"}}},
	})
	p.start()
	expect := func(want string) {
		harness.Eventually(t, func(c *assert.CollectT) {
			assert.Equal(c, want, p.kubectl("get", "tholecluster", "prod",
				`--output=jsonpath={.status.conditions[?(@.type=="Ready")].reason} {.status.initialization.provisioned} {.status.failureDomains[0].name}`).Run(c))
		})
	}
	expect("NoEndpoint")
	p.patch("tholecluster/prod", "{spec: {controlPlaneEndpoint: {host: 192.0.2.1, port: 6443}}}").Run(t)
	expect("Ready true a")
}

// BenchmarkClaims times a manager from its start until as many machines as hosts are provisioned.
func BenchmarkClaims(b *testing.B) {
	m, runs := startManagement(b), 0
	for _, size := range []int{100, 1000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			for range b.N {
				b.StopTimer()
				runs++
				p := m.newPool(b, fmt.Sprint("run-", runs))
				p.options.ProbePeriod = 30 * time.Second
				var hosts []*fakeHost
				for i := range size {
					hosts = append(hosts, p.addHost(fmt.Sprint("h", i)))
					p.addMachine(fmt.Sprint("m", i))
				}
				b.StartTimer()
				stop := p.start()
				// The hosts are asked first, because listing all machines again and again would slow the API server.
				for _, host := range hosts {
					require.Eventually(b, func() bool { return host.counts()[0] == 1 }, harness.Patience, time.Millisecond)
				}
				require.Eventually(b, func() bool { done, _ := p.provisioned(); return done == size }, harness.Patience, 50*time.Millisecond)
				b.StopTimer()
				stop()
			}
		})
	}
}
