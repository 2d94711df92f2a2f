package runtime

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/render"
)

func TestWhichOfTheHostsDropInsAreRead(t *testing.T) {
	const fromConfig = "/etc/containerd/conf.d/config.toml"
	h := host{root: t.TempDir()}
	part, addOn := h.path("/etc/cri/conf.d/a.part"), h.path("/etc/containerd/conf.d/add-on.toml")
	for _, path := range []string{part, addOn, h.path(fromConfig)} {
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, nil, 0o600))
	}
	node := render.Node{Model: &config.Model{HostChanges: config.HostChanges{Files: []config.File{{Path: fromConfig}}}}}
	assert.Equal(t, []string{part, addOn}, h.dropInFiles(node))
	node.Host.OtherRuntime = "/usr/bin/containerd"
	assert.Equal(t, []string{part}, h.dropInFiles(node))
}
