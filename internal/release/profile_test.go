package release_test

import (
	"fmt"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/compatibility"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
)

func TestRangesAreThoseThatClientsCheck(t *testing.T) {
	// The imported machinery knows no later Talos.
	for _, talos := range release.TalosVersions[:2] {
		reported, err := compatibility.ParseTalosVersion(&machine.VersionInfo{Tag: talos.Tag})
		require.NoError(t, err)
		for minor := uint(28); minor < 40; minor++ {
			wanted, err := compatibility.ParseKubernetesVersion(fmt.Sprintf("1.%d.1", minor))
			require.NoError(t, err)
			assert.Equal(t, wanted.SupportedWith(reported) == nil, minor >= talos.OldestKubernetes && minor <= talos.NewestKubernetes, "%s with 1.%d", talos.Tag, minor)
		}
	}
}

func TestEtcdFollowsTheNearestKubernetes(t *testing.T) {
	for kubernetes, etcd := range map[string]string{"1.30.0": "v3.6.17", "1.36.99": "v3.6.17", "1.37.0": "3.7.1", "1.40.0": "3.7.1"} {
		assert.Equal(t, "registry.k8s.io/etcd:"+etcd, release.Defaults{Kubernetes: kubernetes}.Complete().EtcdImage, kubernetes)
	}
}
