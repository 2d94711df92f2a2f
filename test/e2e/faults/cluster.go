//go:build e2e

package faults

import (
	"bytes"
	"context"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

// SharedAddress is the virtual IP, and the endpoint, of a cluster made with Options.
const SharedAddress = "10.5.201.100"

// Options describe three control planes behind a virtual IP.
func Options(name string) localcluster.Options {
	return localcluster.Options{
		Name: name, ControlPlanes: 3, CIDR: netip.PrefixFrom(netip.MustParseAddr(SharedAddress), 24).Masked(),
		Patches: []string{
			`{cluster: {controlPlane: {endpoint: "https://` + SharedAddress + `:6443"}}}`,
			`{apiVersion: v1alpha1, kind: Layer2VIPConfig, name: ` + SharedAddress + `, link: eth0}`,
		},
	}
}

// Access returns the administrator's settings for the API server at an address.
func Access(t *testing.T, c *harness.Cluster, address string) *rest.Config {
	config, err := clientcmd.BuildConfigFromFlags("https://"+address, c.Kubeconfig())
	require.NoError(t, err)
	config.QPS, config.Proxy, config.WarningHandler = -1, http.ProxyURL(nil), rest.NoWarnings{}
	return config
}

// Holders returns the nodes that have the virtual IP on a link.
func Holders(c *harness.Cluster) []string {
	lacks := func(ip string) bool {
		routes, _ := os.ReadFile(c.ProcPath(ip, "net/fib_trie"))
		return !bytes.Contains(routes, []byte(" "+SharedAddress+"\n"))
	}
	// Checking twice rules out that the address moved during the first check.
	return slices.DeleteFunc(slices.DeleteFunc(slices.Clone(c.IPs), lacks), lacks)
}

// GuardSharedAddress fails the test if two nodes ever have the virtual IP at once.
func GuardSharedAddress(t *testing.T, c *harness.Cluster) {
	Repeat(t, 50*time.Millisecond, func(context.Context) {
		if holders := Holders(c); len(holders) > 1 {
			t.Errorf("the virtual IP is on %v", holders)
		}
	})
}

// Repeat does work in the background at an interval, until stop is called or the test ends.
func Repeat(t *testing.T, interval time.Duration, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for ticks := time.Tick(interval); ctx.Err() == nil; <-ticks {
			work(ctx)
		}
	}()
	stop = func() {
		cancel()
		<-ended
	}
	t.Cleanup(stop)
	return stop
}
