// Package capi is a Cluster API infrastructure provider for a pool of existing hosts.
//
// A claim has an ID, which is written in three places, in this order: the TholeMachine's spec, the
// TholeHost's spec, and the host's disk. The first two writes fail if the object has changed since
// it was read, and the host refuses a second claim. So a manager can be killed between any two
// steps, and no machine gets two hosts nor any host two machines.
//
// Only the machine controller begins a claim and marks it as released. Only the host controller
// resets a host and ends its claim, which it does when the host itself says that it is clean. A
// host is never reset for a claim that is not marked as released.
package capi

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/tholepin/thole/internal/capi/v1alpha1"
)

// workers is how many objects of a kind are handled at once. A host that does not answer holds one for seconds.
const workers = 32

// Options are the manager's flags.
type Options struct {
	// Namespace, if set, is the only one that is watched.
	Namespace string
	// LeaderNamespace has the Lease. If it is empty, it is the pod's own.
	LeaderNamespace string
	LeaderElect     bool
	// MetricsAddress and HealthAddress are where to listen; "0" is nowhere.
	MetricsAddress, HealthAddress string
	// ReleaseTimeout is how long a deletion waits for a host to be cleaned.
	ReleaseTimeout time.Duration
	// ProbePeriod is how often each host is asked for its state.
	ProbePeriod time.Duration
}

// provider is what the controllers share.
type provider struct {
	// Client reads from the cache, and live from the API server.
	client.Client
	live    client.Reader
	dial    dialer
	options Options
	// credentials has the Secrets of claimed hosts, by the UID of the TholeHost.
	credentials *utilcache.Expiring
}

func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	return scheme, errors.Join(corev1.AddToScheme(scheme), clusterv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme))
}

// Run runs the controllers until the context ends.
func Run(ctx context.Context, management *rest.Config, options Options, log logr.Logger) error {
	return run(ctx, management, options, log, dialHost)
}

func run(ctx context.Context, management *rest.Config, options Options, log logr.Logger, dial dialer) error {
	scheme, err := newScheme()
	if err != nil {
		return err
	}
	var watched cache.Options
	if options.Namespace != "" {
		watched.DefaultNamespaces = map[string]cache.Config{options.Namespace: {}}
	}
	management = rest.CopyConfig(management)
	management.QPS = -1 // The API server shares out its capacity by itself.
	m, err := manager.New(management, manager.Options{
		Scheme: scheme, Cache: watched, Logger: log,
		LeaderElection: options.LeaderElect, LeaderElectionID: "thole-capi-manager", LeaderElectionNamespace: options.LeaderNamespace, LeaderElectionReleaseOnCancel: true,
		Metrics: metricsserver.Options{BindAddress: options.MetricsAddress}, HealthProbeBindAddress: options.HealthAddress,
		// Tests run several managers in one process.
		Controller: config.Controller{MaxConcurrentReconciles: workers, SkipNameValidation: new(true)},
	})
	if err != nil {
		return fmt.Errorf("start the manager: %w", err)
	}
	p := &provider{Client: m.GetClient(), live: m.GetAPIReader(), dial: dial, options: options, credentials: utilcache.NewExpiring()}
	if err := errors.Join(p.watchClusters(m), p.watchHosts(m), p.watchMachines(ctx, m), m.AddHealthzCheck("ping", healthz.Ping)); err != nil {
		return fmt.Errorf("start the controllers: %w; are Cluster API and the output of 'thole capi components' installed?", err)
	}
	counter := hostCounter{m.GetCache()}
	if err := metrics.Registry.Register(counter); err != nil {
		return err
	}
	defer metrics.Registry.Unregister(counter)
	return m.Start(ctx)
}

var hostsMetric = prometheus.NewDesc("thole_capi_hosts", "Hosts of the pool, by state.", []string{"namespace", "state"}, nil)

// hostCounter counts the hosts when metrics are asked for.
type hostCounter struct{ cache client.Reader }

func (hostCounter) Describe(out chan<- *prometheus.Desc) { out <- hostsMetric }

func (c hostCounter) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	var hosts v1alpha1.TholeHostList
	if err := c.cache.List(ctx, &hosts, client.UnsafeDisableDeepCopy); err != nil {
		out <- prometheus.NewInvalidMetric(hostsMetric, err)
		return
	}
	counts := map[string]map[v1alpha1.HostState]int{}
	for _, host := range hosts.Items {
		if counts[host.Namespace] == nil {
			counts[host.Namespace] = map[v1alpha1.HostState]int{}
		}
		counts[host.Namespace][host.Status.State]++
	}
	for namespace, byState := range counts {
		// A state without hosts has a zero, so that an alert can see an empty pool.
		for _, state := range []v1alpha1.HostState{v1alpha1.Available, v1alpha1.Unavailable, v1alpha1.Cordoned, v1alpha1.Claimed, v1alpha1.Releasing} {
			out <- prometheus.MustNewConstMetric(hostsMetric, prometheus.GaugeValue, float64(byState[state]), namespace, string(state))
		}
	}
}
