package discovery

import (
	"encoding/base64"
	"net/netip"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/tholepin/thole/internal/kube"
)

var (
	anyAddr = rapid.Custom(func(t *rapid.T) netip.Addr {
		size := rapid.SampledFrom([]int{4, 16}).Draw(t, "size")
		addr, _ := netip.AddrFromSlice(rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "bytes"))
		return addr.Unmap()
	})
	anyPrefix = rapid.Custom(func(t *rapid.T) netip.Prefix {
		addr := anyAddr.Draw(t, "addr")
		return netip.PrefixFrom(addr, rapid.IntRange(0, addr.BitLen()).Draw(t, "bits"))
	})
	anyEndpoint = rapid.Custom(func(t *rapid.T) netip.AddrPort {
		return netip.AddrPortFrom(anyAddr.Draw(t, "addr"), rapid.Uint16Min(1).Draw(t, "port"))
	})
)

func some[T any](t *rapid.T, items *rapid.Generator[T]) []T {
	return append([]T(nil), rapid.SliceOfN(items, 0, 5).Draw(t, "items")...)
}

func TestAnnotationsAreLossless(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		node := kube.Node{Name: "a", Hostname: "a.example", OS: "Debian", Annotations: map[string]string{}}
		want := cluster.AffiliateSpec{
			NodeID: rapid.StringMatching(`[0-9A-Za-z]{1,44}`).Draw(t, "id"), Addresses: some(t, anyAddr),
			Nodename: node.Name, Hostname: node.Hostname, OperatingSystem: node.OS, MachineType: machine.TypeWorker,
		}
		if label := rapid.SampledFrom([]string{"", "control-plane", "master"}).Draw(t, "role"); label != "" {
			node.Labels = map[string]string{"node-role.kubernetes.io/" + label: ""}
			want.MachineType, want.ControlPlane = machine.TypeControlPlane, &cluster.ControlPlane{APIServerPort: rapid.IntRange(1, 65535).Draw(t, "port")}
		}
		if rapid.Bool().Draw(t, "mesh") {
			want.KubeSpan = cluster.KubeSpanAffiliateSpec{
				PublicKey: base64.StdEncoding.EncodeToString(rapid.SliceOfN(rapid.Byte(), 32, 32).Draw(t, "key")), Address: anyAddr.Draw(t, "address"),
				AdditionalAddresses: some(t, anyPrefix), Endpoints: some(t, anyEndpoint), ExcludeAdvertisedNetworks: some(t, anyPrefix),
			}
		}
		// The patch must also clear whatever was there.
		for _, key := range some(t, rapid.SampledFrom(annotationKeys[:])) {
			node.Annotations[key] = rapid.String().Draw(t, "earlier")
		}
		for key, value := range difference(node.Annotations, annotate(want)) {
			if delete(node.Annotations, key); value != nil {
				node.Annotations[key] = *value
			}
		}

		have, problems := affiliateOf(node)
		assert.Equal(t, want, have)
		assert.Empty(t, problems)
		assert.Empty(t, difference(node.Annotations, annotate(want)))
	})
}

func TestAnyAnnotationTextIsTolerated(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[0-9a-f.:,/%\[\] =]{0,60}`), rapid.Map(rapid.SliceOf(anyPrefix), join), rapid.Map(rapid.SliceOf(anyAddr), join))
	rapid.Check(t, func(t *rapid.T) {
		node := kube.Node{Annotations: rapid.MapOf(rapid.SampledFrom(annotationKeys[:]), text).Draw(t, "annotations")}
		if rapid.Bool().Draw(t, "valid ID") {
			node.Annotations[idKey] = "id"
		}
		kept, _ := affiliateOf(node)
		again, problems := affiliateOf(kube.Node{Annotations: annotate(kept)})
		assert.Equal(t, kept, again)
		assert.Empty(t, problems, "what was kept is well formed")
	})
}

func TestTalosSpellingAndMalformedItems(t *testing.T) {
	a, problems := affiliateOf(kube.Node{Annotations: map[string]string{
		"cluster.talos.dev/node-id":                                 "id",
		"networking.talos.dev/self-ips":                             "192.0.2.1,oops,2001:db8::1",
		"networking.talos.dev/api-server-port":                      "65536",
		"networking.talos.dev/kubespan-ip":                          "fd00::1",
		"networking.talos.dev/kubespan-public-key":                  "c2hvcnQ=",
		"networking.talos.dev/assigned-prefixes":                    "10.244.1.0/24",
		"networking.talos.dev/kubespan-endpoints":                   "[2001:db8::1]:51820",
		"networking.talos.dev/kubespan-exclude-advertised-networks": strings.Repeat("10.0.0.0/8,", 1000),
	}})
	assert.Equal(t, "192.0.2.1,2001:db8::1", join(a.Addresses))
	assert.Equal(t, "fd00::1 10.244.1.0/24 [2001:db8::1]:51820", a.KubeSpan.Address.String()+" "+join(a.KubeSpan.AdditionalAddresses)+" "+join(a.KubeSpan.Endpoints))
	assert.Len(t, a.KubeSpan.ExcludeAdvertisedNetworks, maxItems)
	assert.Equal(t, []string{
		`networking.talos.dev/self-ips: "oops" is not an IP address`,
		`networking.talos.dev/api-server-port: "65536" is not a port`,
		`networking.talos.dev/kubespan-public-key: "c2hvcnQ=" is not a WireGuard key`,
		`networking.talos.dev/kubespan-exclude-advertised-networks: only the first 256 items are read`,
	}, problems)
}
