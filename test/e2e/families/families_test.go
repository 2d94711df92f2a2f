//go:build e2e && long

// Package families tests clusters with IPv6.
package families

import (
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

func TestAddressFamilies(t *testing.T) {
	for name, test := range map[string]struct{ pods, services, dns string }{
		"ipv6": {`["fd00:10:244::/56"]`, `["fd00:10:96::/112"]`, "fd00:10:96::a"},
		"dual": {`["fd00:10:244::/56", 10.244.0.0/16]`, `["fd00:10:96::/112", 10.96.0.0/12]`, "fd00:10:96::a 10.96.0.10"},
	} {
		t.Run(name, func(t *testing.T) {
			c := harness.Create(t, localcluster.Options{Name: name, Workers: 1, Patches: []string{
				"cluster: {network: {podSubnets: " + test.pods + ", serviceSubnets: " + test.services + "}}",
			}})
			c.ExpectPodNetwork(t, c.Nodes()[1].Name, c.Nodes()[0].Name)

			assert.Equal(t, test.dns, c.Kubectl("-n", "kube-system", "get", "service", "kube-dns", "-o", "jsonpath={.spec.clusterIPs[*]}").Run(t))
			podIPs := strings.Fields(c.Kubectl("get", "pod", "server", "-o", "jsonpath={.status.podIPs[*].ip}").Run(t))
			require.Len(t, podIPs, len(strings.Fields(test.dns)))
			for _, ip := range podIPs {
				c.ExpectWeb(t, "client", net.JoinHostPort(ip, "8080"), "server")
			}
			for server := range strings.FieldsSeq(test.dns) {
				harness.Eventually(t, func(t *assert.CollectT) {
					assert.Contains(t, c.Kubectl("exec", "client", "--", "nslookup", "kubernetes.default.svc.cluster.local", server).Run(t), "fd00:10:96::1")
				})
			}
		})
	}
}
