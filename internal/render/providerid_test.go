package render_test

import (
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func TestAPoolsHostKeepsItsProviderID(t *testing.T) {
	for patch, refused := range map[string]string{
		"{machine: {kubelet: {extraConfig: {maxPods: 50}}}}":             "",
		"{machine: {kubelet: {extraConfig: {providerID: 'other://1'}}}}": "machine.kubelet.extraConfig.providerID",
		"{machine: {kubelet: {extraArgs: {provider-id: 'other://1'}}}}":  "machine.kubelet.extraArgs.provider-id",
	} {
		node := testconfig.Node(t, machine.TypeWorker, patch)
		_, _, findings := render.Kubelet(node.KubeletConfig(""), node.KubeletFacts(""))
		assert.NoError(t, findings.Err(), "outside a pool")

		node.Host.ProviderID = "thole://1"
		spec, _, findings := render.Kubelet(node.KubeletConfig(""), node.KubeletFacts(""))
		if refused != "" {
			assert.ErrorContains(t, findings.Err(), refused)
		} else if assert.NoError(t, findings.Err()) {
			assert.Equal(t, "thole://1", spec.Config["providerID"])
		}
	}
}
