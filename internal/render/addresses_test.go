package render_test

import (
	"net/netip"
	"path"
	"slices"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func TestClientsFollowTheAPIServersAddress(t *testing.T) {
	for args, want := range map[string]struct{ url, probe, advertised string }{
		`{}`:                             {"https://127.0.0.1:7443", "localhost", "$(POD_IP)"},
		`{bind-address: "::"}`:           {"https://127.0.0.1:7443", "localhost", "$(POD_IP)"},
		`{bind-address: 203.0.113.7}`:    {"https://203.0.113.7:7443", "203.0.113.7", "203.0.113.7"},
		`{bind_address: "2001:db8::10"}`: {"https://[2001:db8::10]:7443", "2001:db8::10", "2001:db8::10"},
		`{bind-address: $(POD_IP)}`:      {"https://198.51.100.10:7443", "", "$(POD_IP)"},
		`{bind-address: "::1", advertise-address: 203.0.113.7}`: {"https://[::1]:7443", "::1", "203.0.113.7"},
	} {
		node := testconfig.Node(t, machine.TypeControlPlane, "machine: {features: {kubePrism: {enabled: false}}}",
			"cluster: {controlPlane: {localAPIServerPort: 7443}, apiServer: {extraArgs: "+args+"}}")
		plan, findings := node.Plan()
		require.NoError(t, findings.Err(), args)
		server := plan.Components[0]

		assert.Equal(t, want.url, node.LocalAPIServer(), args)
		assert.Equal(t, want.url, node.APIServer(), args)
		assert.Equal(t, want.advertised, apiServerFlag(plan, "advertise-address"), args)
		assert.Equal(t, want.probe, server.Pod.Spec.Containers[0].StartupProbe.TCPSocket.Host, args)
		assert.True(t, slices.ContainsFunc(server.Files.Certificates, func(c pki.Certificate) bool {
			return c.Server && slices.Contains(c.Hosts, node.LocalAPIServerAddress().Addr().String())
		}), args)
		for _, client := range plan.Components[1:] {
			assert.Contains(t, kubeconfigOf(t, client), "server: "+want.url+"\n", args)
		}
	}
}

func kubeconfigOf(t *testing.T, component render.Component) string {
	for _, file := range component.Files.Files {
		if path.Base(file.Path) == "kubeconfig" {
			return string(file.Content)
		}
	}
	require.Fail(t, "no kubeconfig", component.Pod.Name)
	return ""
}

func TestProbesFollowAComponentsAddress(t *testing.T) {
	components := plan(t, `cluster: {controllerManager: {extraArgs: {bind-address: 203.0.113.7, secure-port: "11257"}}, scheduler: {extraArgs: {secure-port: "0"}}}`).Components
	get := components[1].Pod.Spec.Containers[0].LivenessProbe.HTTPGet
	assert.Equal(t, "203.0.113.7", get.Host)
	assert.Equal(t, 11257, get.Port.IntValue())
	assert.Nil(t, components[2].Pod.Spec.Containers[0].StartupProbe)
}

func TestClientsFollowTheKubeletsAddresses(t *testing.T) {
	for given, want := range map[string][2]string{
		`{}`: {"127.0.0.1:10250", "127.0.0.1:10248"},
		`{extraConfig: {address: 198.51.100.10, healthzPort: 11248, healthzBindAddress: "::1"}}`:                     {"198.51.100.10:10250", "[::1]:11248"},
		`{extraConfig: {healthzPort: 11248}, extraArgs: {port: "11250", healthz-port: "12248", address: "0.0.0.0"}}`: {"127.0.0.1:11250", "127.0.0.1:12248"},
	} {
		node := testconfig.Node(t, machine.TypeWorker, "machine: {kubelet: "+given+"}")
		_, findings := node.Plan()
		require.NoError(t, findings.Err(), given)
		assert.Equal(t, want, [2]string{node.KubeletAPI().String(), node.KubeletHealth().String()}, given)
		assert.Contains(t, node.FirewallRules(), hostspec.TCP(netip.MustParseAddrPort(want[0]).Port()), given)
	}
}

func TestRefusesAddressesThatClientsCannotFollow(t *testing.T) {
	for patch, field := range map[string]string{
		`cluster: {apiServer: {extraArgs: {bind-address: 127.0.0.1}}}`:                    "cluster.apiServer.extraArgs.bind-address",
		`cluster: {apiServer: {extraArgs: {bind-address: "2001:db8::10"}}}`:               "its clients dial this node at 198.51.100.10",
		`cluster: {etcd: {extraArgs: {listen-client-http-urls: "https://0.0.0.0:2383"}}}`: "cluster.etcd.extraArgs.listen-client-http-urls",
		`machine: {kubelet: {extraArgs: {address: 127.0.0.1}}}`:                           "machine.kubelet.extraArgs.address",
		`machine: {kubelet: {extraConfig: {address: "2001:db8::10"}}}`:                    "machine.kubelet.extraConfig.address",
		`machine: {kubelet: {extraArgs: {healthz-port: "0"}}}`:                            "machine.kubelet.extraArgs.healthz-port",
		`machine: {kubelet: {extraConfig: {healthzPort: 0}}}`:                             "machine.kubelet.extraConfig.healthzPort",
	} {
		_, findings := load(t, patch)
		assert.ErrorContains(t, findings.Err(), field, patch)
	}
}

func TestAudiencesFollowTheIssuer(t *testing.T) {
	const first, second = "https://198.51.100.10:6443", "https://api.example.com:6443"
	assert.Equal(t, first, apiServerFlag(plan(t), "api-audiences"))
	for args, want := range map[string]string{
		`{service-account-issuer: "` + first + `"}`:                      first + "," + second,
		`{service-account-issuer: ["` + second + `", "` + first + `"]}`:  second + "," + first,
		`{service-account-issuer: "` + first + `", api-audiences: mine}`: "mine",
	} {
		moved := plan(t, `cluster: {controlPlane: {endpoint: "`+second+`"}, apiServer: {extraArgs: `+args+`}}`)
		assert.Equal(t, want, apiServerFlag(moved, "api-audiences"), args)
	}
}
