package runtime

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/host/images"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

const (
	oldKubelet, newKubelet = "registry.invalid/kubelet:v1.34.1", "registry.invalid/kubelet:v1.34.2"
	mirror                 = `machine: {registries: {mirrors: {registry.invalid: {endpoints: ["https://mirror.invalid"]}}}}`
)

var kubeletProgram = resources.Programs.ID(render.KubeletService)

// fixture is a node with a fake image store, an empty root folder and a fake clock.
type fixture struct {
	*reconciletest.Env
	host
	images *fakeImages
	t      *testing.T
}

func onNode(t *testing.T, node render.Node, test func(*testing.T, fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := fixture{images: &fakeImages{}, t: t}
		f.host = host{root: t.TempDir(), connect: func() (imageStore, error) { return f.images, nil }}
		require.NoError(t, os.MkdirAll(f.path(paths.ContainerdRoot), 0o700))
		f.Env = reconciletest.New(t)
		f.SetNode(node)
		test(t, f)
	})
}

func worker(t *testing.T, kubelet string, patches ...string) render.Node {
	return testconfig.Node(t, machine.TypeWorker, append(patches, `machine: {kubelet: {image: "`+kubelet+`"}}`)...)
}

func (f fixture) start(controller reconcile.Controller) (stop func()) {
	defer synctest.Wait()
	return f.Start(controller)
}

func (f fixture) startContainerd() {
	containerdStatus.Put(f, resources.ServiceStatus{}.With(resources.Running, "Started", time.Now()).WithHealth(nil, time.Now()))
	synctest.Wait()
}

func (f fixture) allowPulls() {
	resources.BundleTried.Put(f, resources.Milestone{})
	f.startContainerd()
}

func (f fixture) write(path, content string) {
	require.NoError(f.t, errors.Join(os.MkdirAll(filepath.Dir(f.path(path)), 0o755), os.WriteFile(f.path(path), []byte(content), 0o600)))
}

func (f fixture) pulls() int {
	pulls, _ := f.images.counts()
	return pulls
}

func (f fixture) expectKubelet(image string) {
	f.t.Helper()
	program := kubeletProgram.Get(f)
	require.NotNil(f.t, program)
	assert.Equal(f.t, image, program.Image)
	expectExtracted(f.t, image, program.Path)
}

func TestBundleIsImportedOnceUnlessItChanges(t *testing.T) {
	onNode(t, worker(t, oldKubelet), func(t *testing.T, f fixture) {
		f.write("bundle.tar", archivePrefix+oldKubelet)
		stop := f.start(f.bundle(f.path("bundle.tar")))
		assert.Equal(t, "waiting for containerd", f.Wait("bundle").Reason)
		assert.Nil(t, resources.BundleTried.Get(f))
		f.startContainerd()
		assert.NotNil(t, resources.BundleTried.Get(f))

		importsAfterRestart := func() int {
			stop()
			stop = f.start(f.bundle(f.path("bundle.tar")))
			assert.Zero(t, f.Wait("bundle"))
			_, imports := f.images.counts()
			return imports
		}
		assert.Equal(t, 1, importsAfterRestart())
		f.write("bundle.tar", archivePrefix+newKubelet+"-longer")
		assert.Equal(t, 2, importsAfterRestart())
		require.NoError(t, os.Remove(f.path("bundle.tar")))
		assert.Equal(t, 2, importsAfterRestart(), "a bundle may be deleted after its import")
	})
}

func TestBadBundleIsRetriedAndDoesNotBlockPulls(t *testing.T) {
	onNode(t, worker(t, oldKubelet), func(t *testing.T, f fixture) {
		f.startContainerd()
		f.start(f.bundle(f.path("bundle.tar")))
		assert.Contains(t, f.Wait("bundle").Reason, "read the bundle: ")
		assert.NotNil(t, resources.BundleTried.Get(f))

		f.write("bundle.tar", "half a download")
		reconciletest.Advance(time.Minute)
		assert.Contains(t, f.Wait("bundle").Reason, "bundle.tar: import image archive")

		f.write("bundle.tar", archivePrefix+oldKubelet)
		reconciletest.Advance(time.Minute)
		assert.Zero(t, f.Wait("bundle"))
	})
}

func TestProgramComesFromTheBundleWithNoPull(t *testing.T) {
	onNode(t, worker(t, oldKubelet), func(t *testing.T, f fixture) {
		f.startContainerd()
		f.start(f.program(render.KubeletService))
		assert.Equal(t, "waiting for containerd and its images", f.Wait("kubelet-program").Reason)

		_, err := f.images.ImportPinned(t.Context(), f.images.archive(oldKubelet))
		require.NoError(t, err)
		f.allowPulls()
		f.expectKubelet(oldKubelet)
		assert.Zero(t, f.pulls())
	})
}

func TestExtractedProgramNeedsNoContainerd(t *testing.T) {
	onNode(t, worker(t, oldKubelet), func(_ *testing.T, f fixture) {
		f.write(paths.Program(render.KubeletService, oldKubelet), oldKubelet)
		f.start(f.program(render.KubeletService))
		f.expectKubelet(oldKubelet)
	})
}

func TestWorkerFetchesNoEtcd(t *testing.T) {
	onNode(t, worker(t, oldKubelet), func(t *testing.T, f fixture) {
		f.allowPulls()
		f.start(f.program(render.EtcdService))
		assert.Zero(t, f.pulls())
		assert.Empty(t, resources.Waits.List(f))
	})
}

func TestUpgradeKeepsTheOldProgramWhileItMayBeNeeded(t *testing.T) {
	upgraded := worker(t, newKubelet)
	onNode(t, worker(t, oldKubelet), func(t *testing.T, f fixture) {
		f.images.publish(oldKubelet)
		f.allowPulls()
		f.start(f.program(render.KubeletService))
		f.expectKubelet(oldKubelet)
		old := kubeletProgram.Get(f).Path

		resources.OtherConfigsInUse.Put(f, resources.Milestone{})
		f.SetNode(upgraded)
		synctest.Wait()
		assert.Equal(t, resources.Wait{Reason: "pull image " + newKubelet + ": not found", Failing: true, Service: "kubelet"}, f.Wait("kubelet-program"))
		f.expectKubelet(oldKubelet)

		f.images.publish(newKubelet)
		reconciletest.Advance(time.Second)
		f.expectKubelet(newKubelet)
		assert.FileExists(t, old, "a rollback is still possible")

		resources.OtherConfigsInUse.Remove(f)
		synctest.Wait()
		assert.NoFileExists(t, old)
		f.expectKubelet(newKubelet)
	})
}

func TestPullWaitsUntilContainerdKnowsTheMirror(t *testing.T) {
	node := worker(t, oldKubelet, mirror)
	onNode(t, node, func(t *testing.T, f fixture) {
		f.images.publish(oldKubelet)
		f.allowPulls()
		f.start(f.program(render.KubeletService))
		reconciletest.Advance(time.Minute)
		assert.Equal(t, "waiting for containerd to load the config's registry settings", f.Wait("kubelet-program").Reason)
		assert.Zero(t, f.pulls())

		for _, file := range node.RegistryHosts() {
			f.write(file.Path, string(file.Content))
		}
		// The clock stands still, so only containerd's restart can cause the next attempt.
		f.startContainerd()
		f.expectKubelet(oldKubelet)
	})
}

func TestPullShowsProgressAndThenTheFailureThatRepeats(t *testing.T) {
	onNode(t, worker(t, oldKubelet), func(t *testing.T, f fixture) {
		const mib, broken = 1 << 20, -1
		arrived := make(chan int64)
		f.images.download = func(ctx context.Context, report func(images.Progress)) error {
			for {
				select {
				case <-ctx.Done():
					return ctx.Err()
				case done := <-arrived:
					if done == broken {
						return errors.New("connection reset")
					}
					report(images.Progress{Done: done * mib, Total: 100 * mib})
				}
			}
		}
		reasonAfter := func(done int64) string {
			arrived <- done
			synctest.Wait()
			return f.Wait("kubelet-program").Reason
		}
		f.allowPulls()
		f.start(f.program(render.KubeletService))
		const waiting = "waiting for image " + oldKubelet
		assert.Equal(t, waiting, f.Wait("kubelet-program").Reason)
		assert.Equal(t, waiting+": 30% of 100.0 MiB pulled", reasonAfter(37))
		assert.Equal(t, "connection reset", reasonAfter(broken))
		assert.Equal(t, "connection reset", reasonAfter(39), "the retry has got no further")
		assert.Equal(t, waiting+": 40% of 100.0 MiB pulled", reasonAfter(41))
	})
}

func TestAPIServerImagesAreAwaitedOnlyUntilItHasServed(t *testing.T) {
	node := testconfig.Node(t, machine.TypeControlPlane)
	onNode(t, node, func(t *testing.T, f fixture) {
		service, _ := node.Containerd(render.Runtime{})
		spec, _ := resources.RunService("containerd", "", service)
		containerdSpec.Put(f, spec)
		resources.APIServerStatus.Put(f, resources.APIServerHealth{})
		f.allowPulls()
		f.start(f.apiServerImages())
		assert.Contains(t, f.Wait("api-server-images").Reason, node.ControlPlane.APIServer.Image)

		f.images.publish(node.ControlPlane.APIServer.Image)
		reconciletest.Advance(time.Second)
		assert.Equal(t, "pull image "+release.PauseImage+": not found", f.Wait("api-server-images").Reason)

		resources.APIServerStatus.Put(f, resources.APIServerHealth{HasServed: true})
		synctest.Wait()
		assert.Zero(t, f.Wait("api-server-images"))
	})
}

func TestSettingsOfARemovedRegistryAreDeleted(t *testing.T) {
	onNode(t, worker(t, oldKubelet), func(t *testing.T, f fixture) {
		kept, removed := render.RegistryHostsDir+"/kept.invalid/hosts.toml", render.RegistryHostsDir+"/removed.invalid/client.pem"
		f.write(kept, "")
		f.write(removed, "")
		require.NoError(t, f.pruneRegistries(resources.ServiceSpec{Files: map[string]string{kept: ""}}))
		assert.FileExists(t, f.path(kept))
		assert.NoFileExists(t, f.path(removed))
	})
}
