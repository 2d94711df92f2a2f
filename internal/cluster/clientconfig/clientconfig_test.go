package clientconfig

import (
	"fmt"
	"testing"

	talosconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
)

func kubeconfig(server, user string) []byte {
	return fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: k, user: u}}],
  clusters: [{name: k, cluster: {server: %q}}], users: [{name: u, user: %s}]}`, server, user)
}

func TestAKubeconfigMayNameNoProgramOrFile(t *testing.T) {
	for _, user := range []string{"{exec: {command: helper}}", "{auth-provider: {name: oidc}}", "{tokenFile: token}", "{client-key: key}"} {
		_, err := ParseKubeconfig(kubeconfig("https://one", user), "")
		assert.ErrorContains(t, err, "must be inline", user)
	}
}

func TestServerURL(t *testing.T) {
	for endpoint, want := range map[string]string{
		"lb": "https://lb:6443", "lb:443": "https://lb:443", "2001:db8::1": "https://[2001:db8::1]:6443", "[2001:db8::1]": "https://[2001:db8::1]:6443",
		"https://lb/path": "https://lb/path", "http://lb": "", "a b": "",
	} {
		got, err := ServerURL(endpoint)
		assert.Equal(t, want, got)
		assert.Equal(t, want == "", err != nil, endpoint)
	}
}

func TestMergingAKubeconfigOnlyAdds(t *testing.T) {
	mine, other := kubeconfig("https://one", "{token: a}"), kubeconfig("https://two", "{token: b}")
	merged, name, err := MergeKubeconfig(mine, other)
	require.NoError(t, err)
	config, err := clientcmd.Load(merged)
	require.NoError(t, err)
	assert.Equal(t, []string{"c", "c-1"}, []string{config.CurrentContext, name})
	for name, want := range map[string]string{"c": "https://one a", "c-1": "https://two b"} {
		context := config.Contexts[name]
		assert.Equal(t, want, config.Clusters[context.Cluster].Server+" "+config.AuthInfos[context.AuthInfo].Token)
	}

	again, _, err := MergeKubeconfig(merged, other)
	require.NoError(t, err)
	assert.Equal(t, string(merged), string(again))
	_, _, err = MergeKubeconfig([]byte("context: c\ncontexts: {c: {}}"), other)
	assert.Error(t, err)
	_, _, err = MergeKubeconfig([]byte("shopping: [milk]"), other)
	assert.Error(t, err)
}

func TestMergingATalosconfigOnlyAdds(t *testing.T) {
	mine, other := []byte("{context: c, contexts: {c: {endpoints: [one]}}}"), []byte("{context: c, contexts: {c: {endpoints: [two]}}}")
	merged, name, err := MergeTalosconfig(mine, other)
	require.NoError(t, err)
	config, err := talosconfig.FromBytes(merged)
	require.NoError(t, err)
	assert.Equal(t, []string{"c", "one", "two"}, []string{config.Context, config.Contexts["c"].Endpoints[0], config.Contexts[name].Endpoints[0]})

	again, _, err := MergeTalosconfig(merged, other)
	require.NoError(t, err)
	assert.Equal(t, string(merged), string(again))
	for _, foreign := range []string{"shopping: [milk]", "contexts: {c: null}", string(kubeconfig("https://one", "{}"))} {
		_, _, err = MergeTalosconfig([]byte(foreign), other)
		assert.Error(t, err, foreign)
	}
}
