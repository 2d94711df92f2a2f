package staticpods

import (
	"net/netip"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func TestTheEndpointIsReadBackFromTheKubeletsConfig(t *testing.T) {
	node := testconfig.Node(t, machine.TypeWorker)
	readBack := func(url string) (Endpoint, error) {
		_, service, _ := render.Kubelet(node.KubeletConfig(url), node.KubeletFacts("token"))
		return kubeletEndpoint(service.Files.Files[0].Content)
	}
	found, err := readBack("http://127.0.0.1:1003/")
	require.NoError(t, err)
	assert.Equal(t, Endpoint{Address: netip.MustParseAddrPort("127.0.0.1:1003"), Token: "token"}, found)

	for _, url := range []string{"", "http://192.0.2.1:1003/", "http://127.0.0.1:8080/"} {
		_, err := readBack(url)
		assert.Error(t, err, url)
	}
}
