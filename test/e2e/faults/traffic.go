//go:build e2e

package faults

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typed "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tholepin/thole/test/e2e/harness"
)

const (
	writeInterval = 100 * time.Millisecond
	writeTimeout  = 2 * time.Second
	label         = "fault-test"
)

// Traffic is clients that each create ConfigMaps through one host.
type Traffic struct {
	stops []func()

	mu      sync.Mutex
	history History
}

func configMaps(t *testing.T, c *harness.Cluster, host string) typed.ConfigMapInterface {
	config := Access(t, c, host+":6443")
	// HTTP/2 would stay on a connection that a fault has killed.
	config.NextProtos, config.Dial = []string{"http/1.1"}, (&net.Dialer{Timeout: writeTimeout}).DialContext
	client, err := typed.NewForConfig(config)
	require.NoError(t, err)
	return client.ConfigMaps(metav1.NamespaceDefault)
}

// StartTraffic starts a client for each node, and one for the virtual IP.
func StartTraffic(t *testing.T, c *harness.Cluster) *Traffic {
	traffic := &Traffic{history: History{}}
	for _, host := range append([]string{SharedAddress}, c.IPs...) {
		client, prefix, count := configMaps(t, c, host), strings.ToLower(rand.Text()[:8]), 0
		traffic.stops = append(traffic.stops, Repeat(t, writeInterval, func(ctx context.Context) {
			count++
			write := Write{Key: fmt.Sprintf("%s-%d", prefix, count), Value: strings.Repeat(rand.Text(), 10)}
			ctx, cancel := context.WithTimeout(ctx, writeTimeout)
			defer cancel()
			created, err := client.Create(ctx, &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: write.Key, Labels: map[string]string{label: ""}}, Data: map[string]string{"value": write.Value},
			}, metav1.CreateOptions{})
			if err == nil {
				write.Revision, err = strconv.ParseInt(created.ResourceVersion, 10, 64)
				assert.NoError(t, err)
			}
			traffic.mu.Lock()
			defer traffic.mu.Unlock()
			traffic.history[host] = append(traffic.history[host], write)
		}))
	}
	return traffic
}

func (tr *Traffic) soFar() History {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return maps.Clone(tr.history)
}

// Await waits until a number of further writes have been acknowledged through each of the hosts.
func (tr *Traffic) Await(t *testing.T, more int, hosts ...string) {
	t.Helper()
	before := tr.soFar()
	harness.Eventually(t, func(t *assert.CollectT) {
		now := tr.soFar()
		for _, host := range hosts {
			assert.GreaterOrEqual(t, Acknowledged(now[host][len(before[host]):]), more, "writes through %s", host)
		}
	})
}

// Stop ends the traffic.
func (tr *Traffic) Stop() History {
	for _, stop := range tr.stops {
		stop()
	}
	return tr.soFar()
}

// Stored returns the writes that the API server on a host has.
func Stored(t *testing.T, c *harness.Cluster, host string) (stored []Write) {
	client := configMaps(t, c, host)
	harness.Eventually(t, func(t *assert.CollectT) {
		list, err := client.List(context.Background(), metav1.ListOptions{LabelSelector: label, TimeoutSeconds: new(int64(30))})
		require.NoError(t, err)
		stored = nil
		for _, item := range list.Items {
			revision, err := strconv.ParseInt(item.ResourceVersion, 10, 64)
			require.NoError(t, err)
			stored = append(stored, Write{Key: item.Name, Value: item.Data["value"], Revision: revision})
		}
	})
	return stored
}
