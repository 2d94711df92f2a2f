package cli

import (
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func TestValidateComparesWithABundle(t *testing.T) {
	text, bundle := testconfig.Text(t, machine.TypeControlPlane), testconfig.Bundle(t, release.Defaults{Kubernetes: "1.33.4"}.Complete())
	file := tempFile(t, "controlplane.yaml", text)
	_, stderr, err := run("validate", "--bundle", bundle, file)
	require.NoError(t, err)
	assert.Equal(t, 1, strings.Count(stderr, "the bundle lacks"), stderr)
	assert.Regexp(t, `cluster.apiServer.image \(line \d+\): the bundle lacks .*--kubernetes-version 1.33.4`, stderr)

	stdout, stderr, err := run("render", "--bundle", bundle, tempFile(t, "imageless.yaml", testconfig.WithoutImages(text)))
	require.NoError(t, err)
	assert.NotContains(t, stderr, "the bundle lacks")
	assert.Contains(t, stdout, "kube-apiserver:v1.33.4")

	_, _, err = run("validate", "--bundle", file, file)
	assert.ErrorContains(t, err, "read the bundle "+file)
}

func TestDiffKeepsTheEtcdOfTheOldConfig(t *testing.T) {
	at := func(version string) string {
		return tempFile(t, version+".yaml", []byte(strings.ReplaceAll(string(testconfig.Text(t, machine.TypeControlPlane)), ":v"+release.KubernetesVersion, ":v"+version)))
	}
	stdout, _, err := run("diff", at("1.36.0"), at("1.37.0"))
	require.NoError(t, err)
	assert.Contains(t, stdout, "kube-apiserver:v1.37.0")
	assert.NotContains(t, stdout, "etcd:3.7")
}
