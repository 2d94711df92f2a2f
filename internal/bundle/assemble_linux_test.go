package bundle

import (
	"archive/tar"
	"context"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
)

// binaries is a folder of fake programs, and what each prints when run.
type binaries struct {
	dir, loader string
	prints      map[string]string
}

func newBinaries(t *testing.T) binaries {
	t.Helper()
	root := t.TempDir()
	b := binaries{
		dir:    filepath.Join(root, "bin"),
		loader: fakeELF{}.write(t, filepath.Join(root, "system", "ld-fake.so")),
		prints: map[string]string{
			"etcd":    "etcd Version: " + release.EtcdVersion + "\nGo Version: go1.26.8\n",
			"coredns": "CoreDNS-" + release.CoreDNSVersion + "\nlinux/amd64, go1.26.8,\n",
			"busybox": "[\nbusybox\nsh\nwget\n",
		},
	}
	for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet"} {
		fakeELF{loader: b.loader}.write(t, filepath.Join(b.dir, name))
		b.prints[name] = "Kubernetes v" + release.KubernetesVersion + "\n"
	}
	for _, name := range []string{"etcd", "coredns", "pause", "busybox"} {
		fakeELF{}.write(t, filepath.Join(b.dir, name))
	}
	fakeELF{loader: b.loader, runPath: "$ORIGIN/../lib", needed: []string{"librules.so"}}.write(t, filepath.Join(b.dir, "nft"))
	fakeELF{needed: []string{"libbase.so"}}.write(t, filepath.Join(root, "lib", "librules.so"))
	fakeELF{machine: elf.EM_MIPS}.write(t, filepath.Join(root, "lib", "libbase.so"))
	fakeELF{needed: []string{"ld-fake.so", "librules.so"}}.write(t, filepath.Join(root, "system", "libbase.so"))
	return b
}

func (b binaries) build(ctx context.Context, output string, opts Options) error {
	opts.Binaries = b.dir
	return build(ctx, output, opts, func(_ context.Context, file, _ string) (string, error) {
		return b.prints[filepath.Base(file)], nil
	})
}

func TestAssembledImages(t *testing.T) {
	b, output := newBinaries(t), filepath.Join(t.TempDir(), "bundle.tar")
	require.NoError(t, b.build(t.Context(), output, Options{}))
	images := openBundle(t, output)
	contents, err := ReadContents(output)
	require.NoError(t, err)
	assert.Equal(t, release.Defaults{Kubernetes: release.KubernetesVersion, EtcdImage: release.EtcdImage, CoreDNSImage: release.CoreDNSImage}, contents.Defaults())
	kubernetes := func(name string) string { return release.KubernetesImage(name, release.KubernetesVersion) }

	programs := map[string]string{
		kubernetes("kube-apiserver"):          "usr/local/bin/kube-apiserver",
		kubernetes("kube-controller-manager"): "usr/local/bin/kube-controller-manager",
		kubernetes("kube-scheduler"):          "usr/local/bin/kube-scheduler",
		kubernetes("kube-proxy"):              "usr/local/bin/kube-proxy",
		kubernetes("kubelet"):                 "usr/local/bin/kubelet",
		release.EtcdImage:                     "usr/local/bin/etcd",
		release.CoreDNSImage:                  "coredns",
		release.PauseImage:                    "pause",
		release.ToolboxImage:                  "bin/busybox",
	}
	require.Len(t, images, len(programs))
	for name, program := range programs {
		img := images[name]
		require.Len(t, img.layers, 1, name)
		assert.Equal(t, types.OCIUncompressedLayer, img.manifest.Layers[0].MediaType, name)
		assert.Equal(t, img.manifest.Layers[0].Digest, img.config.RootFS.DiffIDs[0], name)
		assert.Equal(t, "true", img.config.Config.Labels["thole.dev/locally-built"], name)
		if name != release.ToolboxImage {
			assert.Equal(t, []string{"/" + program}, img.config.Config.Entrypoint)
		}
		files := untar(t, img.layers[0])
		require.Contains(t, files, program)
		assert.Equal(t, readFile(t, filepath.Join(b.dir, filepath.Base(program))), files[program].data)
		assert.EqualValues(t, 0o1777, files["tmp"].Mode, name)
		for path := program; path != "."; path = filepath.Dir(path) {
			assert.EqualValues(t, 0o755, files[path].Mode, "any user reaches and runs %s", path)
		}
	}

	t.Run("a loader without libraries", func(t *testing.T) {
		files := untar(t, images[kubernetes("kube-scheduler")].layers[0])
		assert.Equal(t, readFile(t, b.loader), files[b.loader[1:]].data)
		assert.NotContains(t, files, "usr/local/lib")
	})
	t.Run("kube-proxy has nft and its libraries", func(t *testing.T) {
		img := images[kubernetes("kube-proxy")]
		files := untar(t, img.layers[0])
		assert.Contains(t, files, "usr/sbin/nft")
		assert.Contains(t, files, "usr/local/lib/librules.so")
		assert.Equal(t, readFile(t, filepath.Join(b.dir, "../system/libbase.so")), files["usr/local/lib/libbase.so"].data,
			"the copy for another architecture is skipped")
		assert.NotContains(t, files, "usr/local/lib/ld-fake.so")
		assert.Contains(t, img.config.Config.Env, "LD_LIBRARY_PATH=/usr/local/lib")
	})
	t.Run("toolbox", func(t *testing.T) {
		img := images[release.ToolboxImage]
		files := untar(t, img.layers[0])
		assert.Empty(t, img.config.Config.Entrypoint)
		assert.Equal(t, "busybox", files["bin/wget"].Linkname)
		assert.EqualValues(t, tar.TypeReg, files["bin/busybox"].Typeflag)
	})
}

func TestAssemblyIgnoresTimesAndModes(t *testing.T) {
	b, dir := newBinaries(t), t.TempDir()
	first, second := filepath.Join(dir, "first"), filepath.Join(dir, "second")
	require.NoError(t, b.build(t.Context(), first, Options{}))
	etcd := filepath.Join(b.dir, "etcd")
	require.NoError(t, os.Chtimes(etcd, time.Unix(1, 0), time.Unix(1, 0)))
	require.NoError(t, os.Chmod(etcd, 0o400))
	require.NoError(t, b.build(t.Context(), second, Options{}))
	assert.Equal(t, readFile(t, first), readFile(t, second))
}

func TestFailedAssemblyKeepsTheOldBundle(t *testing.T) {
	for want, breakInput := range map[string]func(*testing.T, binaries){
		"kubelet reports version 1.2.3, not " + release.KubernetesVersion: func(_ *testing.T, b binaries) {
			b.prints["kubelet"] = "Kubernetes v1.2.3\n"
		},
		"etcd reports version " + release.EtcdVersion + "-rc.1, not": func(_ *testing.T, b binaries) {
			b.prints["etcd"] = "etcd Version: " + release.EtcdVersion + "-rc.1\n"
		},
		`none in "CoreDNS"`: func(_ *testing.T, b binaries) { b.prints["coredns"] = "CoreDNS\ngo1.26.8\n" },
		"find pause: not in": func(t *testing.T, b binaries) {
			require.NoError(t, os.Remove(filepath.Join(b.dir, "pause")))
		},
		"pause as ELF": func(t *testing.T, b binaries) {
			require.NoError(t, os.WriteFile(filepath.Join(b.dir, "pause"), []byte("#!/bin/sh\nsleep infinity\n"), 0o600))
		},
		"find library libabsent.so of": func(t *testing.T, b binaries) {
			fakeELF{loader: b.loader, needed: []string{"libabsent.so"}}.write(t, filepath.Join(b.dir, "etcd"))
		},
		"the image needs both": func(t *testing.T, b binaries) {
			fakeELF{}.write(t, filepath.Join(b.dir, "librules.so"))
			fakeELF{loader: b.loader, runPath: "$ORIGIN", needed: []string{"librules.so"}}.write(t, filepath.Join(b.dir, "kube-proxy"))
		},
		"busybox is not static": func(t *testing.T, b binaries) {
			fakeELF{loader: b.loader}.write(t, filepath.Join(b.dir, "busybox"))
		},
	} {
		t.Run(want, func(t *testing.T) {
			b, output := newBinaries(t), filepath.Join(t.TempDir(), "bundle.tar")
			require.NoError(t, os.WriteFile(output, []byte("old"), 0o600))
			breakInput(t, b)

			require.ErrorContains(t, b.build(t.Context(), output, Options{}), want)
			assert.Equal(t, "old", string(readFile(t, output)))
			left, err := os.ReadDir(filepath.Dir(output))
			require.NoError(t, err)
			assert.Len(t, left, 1)
		})
	}
}

func TestCancelledAssemblyWritesNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	dir := t.TempDir()
	err := newBinaries(t).build(ctx, filepath.Join(dir, "bundle.tar"), Options{Progress: func(string) { cancel() }})
	require.ErrorIs(t, err, context.Canceled)
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestExtraImagesArePulledBesideAssembledOnes(t *testing.T) {
	r, output := newRegistry(t), filepath.Join(t.TempDir(), "bundle.tar")
	want := r.push(t, "registry.example/app:1")
	opts := Options{Extra: []string{"registry.example/app:1"}, Transport: r}
	require.NoError(t, newBinaries(t).build(t.Context(), output, opts))
	assert.Equal(t, want[hostArch], openBundle(t, output)["registry.example/app:1"].entry.Digest)
}

// The files that the real loader maps for /bin/sh are the reference for what an image needs.
func TestLibrariesOfTheHostShell(t *testing.T) {
	shell, err := readObject("/bin/sh")
	require.NoError(t, err)
	files := rootfs{}
	require.NoError(t, files.putProgram("/sh", shell))

	cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", `while read -r _ _ _ _ _ file; do echo "$file"; done </proc/$$/maps`)
	cmd.Env = []string{}
	mapped, err := cmd.Output()
	require.NoError(t, err)

	var want, got []string
	for file := range strings.Lines(string(mapped)) {
		if file = strings.TrimSpace(file); filepath.IsAbs(file) && !slices.Contains(want, file) {
			want = append(want, file)
		}
	}
	for _, e := range files {
		if e.source != "" {
			got = append(got, e.source)
		}
	}
	assert.ElementsMatch(t, want, got)
}
