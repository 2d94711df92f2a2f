//go:build e2e && linux

// Package barecontainerd runs a real containerd with no kubelet, for tests of the code that calls it.
//
// TestMain must call ownnet.Main. All of containerd's files and mounts are then in the test's own
// /run, and disappear with the test process.
package barecontainerd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/test/e2e/harness"
)

// SandboxImage is the name under which a test must import an image before it starts a pod.
const SandboxImage = "thole.invalid/sandbox:1"

const settings = `version = 3
root = "%[1]s/root"
state = "%[1]s/state"
imports = []
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]
grpc.address = "%[1]s/socket"
[plugins."io.containerd.cri.v1.images"]
pinned_images.sandbox = %[3]q
registry.config_path = "%[1]s/registries"
use_local_image_pull = true
[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = true
disable_apparmor = true
enable_cdi = false
cni.conf_dir = "%[1]s/cni"
containerd.runtimes.runc = {runtime_type = "io.containerd.runc.v2", runtime_path = "%[2]s/containerd-shim-runc-v2"}
`

// Start returns the socket of a containerd that is ready. Its pods are removed when the test ends.
func Start(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("/run", "containerd-")
	require.NoError(t, err)
	programs, socket := harness.Root("bin/libexec/thole"), filepath.Join(dir, "socket")
	require.NoError(t, os.WriteFile(dir+"/config.toml", fmt.Appendf(nil, settings, dir, programs, SandboxImage), 0o600))

	var log bytes.Buffer
	cmd := exec.Command(programs+"/containerd", "--log-level=warn", "--config="+dir+"/config.toml")
	cmd.Stderr, cmd.WaitDelay = &log, time.Second
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the log of containerd:\n%s", &log)
		}
	})
	harness.StartChild(t, cmd)

	client, err := cri.New(socket)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, errors.Join(client.StopPods(context.Background(), nil, 0, true), client.Close()))
	})
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.NoError(c, client.Ping(t.Context())) }, time.Minute, 20*time.Millisecond)
	return socket
}

// Archive returns an image in the form that containerd imports.
func Archive(t *testing.T, tag string, image v1.Image) *bytes.Buffer {
	t.Helper()
	reference, err := name.NewTag(tag)
	require.NoError(t, err)
	var archive bytes.Buffer
	require.NoError(t, tarball.Write(reference, image, &archive))
	return &archive
}
