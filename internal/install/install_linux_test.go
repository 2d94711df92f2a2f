package install

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/testutil/golden"
)

func TestUnit(t *testing.T) {
	text, err := renderUnit("/usr/bin/thole")
	require.NoError(t, err)
	golden.Equal(t, "testdata/thole.service", string(text))

	text, err = renderUnit("/opt/100% mine/thole")
	require.NoError(t, err)
	assert.Contains(t, string(text), "\nExecStart=\"/opt/100%% mine/thole\" agent\n")
	for _, path := range []string{"/a\nUser=x/thole", `/a"b/thole`, "/$HOME/thole"} {
		_, err := renderUnit(path)
		assert.ErrorContains(t, err, "a path without quotes")
	}
}

func TestLeftoversUnmountFirstAndSpareVolumes(t *testing.T) {
	assert.Equal(t, []string{
		"umount /run/cilium/cgroupv2",
		"rm -rf --one-file-system /run/cilium '/etc/cni/net.d/it'\\''s; odd'",
		"# DELETES THE DATA OF VOLUMES: rm -rf --one-file-system /var/lib/longhorn",
	}, leftovers{
		mounts: []string{"/run/cilium/cgroupv2"}, files: []string{"/run/cilium", "/etc/cni/net.d/it's; odd"}, volumes: []string{"/var/lib/longhorn"},
	}.commands())
}
