package bundle

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// localLabel marks an image that has an official name but is not the official build.
const localLabel = "thole.dev/locally-built"

// protocols is the content of /etc/protocols. With it nft lists rules by protocol
// name, which kube-proxy expects when it reads its own rules back.
const protocols = "ip 0\nicmp 1\ntcp 6\nudp 17\nipv6-icmp 58\nsctp 132\n"

// caBundlePaths are where distributions keep the trusted CAs. Go programs read the first.
var caBundlePaths = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}

// VersionError says that a program is not the version that its image's tag would claim.
type VersionError struct {
	Program, File  string
	Reported, Want string
}

func (e *VersionError) Error() string {
	return fmt.Sprintf("%s reports version %s, not %s", e.File, e.Reported, e.Want)
}

// runner runs a program with one flag and returns what it prints.
type runner func(ctx context.Context, file, flag string) (string, error)

// assembler makes images of one layer from a folder of binaries.
type assembler struct {
	folder   string
	platform v1.Platform
	run      runner
}

func (a assembler) assemble(ctx context.Context, c component) (image, error) {
	files := newRootfs()
	fill := a.putComponent
	if c.program == busybox {
		fill = a.putToolbox
	}
	if err := fill(ctx, files, c); err != nil {
		return image{}, fmt.Errorf("assemble image %s: %w", c.name, err)
	}
	img, err := pack(files, a.platform, runConfig(c))
	if err != nil {
		return image{}, fmt.Errorf("assemble image %s: %w", c.name, err)
	}
	return img, nil
}

func (a assembler) putComponent(ctx context.Context, files rootfs, c component) error {
	program, err := a.inFolder(c.program)
	if err != nil {
		return err
	}
	if err := a.checkVersion(ctx, program.file, c); err != nil {
		return err
	}
	if err := files.putProgram(c.path, program); err != nil {
		return err
	}
	if i := slices.IndexFunc(caBundlePaths, exists); c.roots && i >= 0 {
		files.put(caBundlePaths[0], copiedEntry(caBundlePaths[i], 0o644))
	}
	if !c.nft {
		return nil
	}
	nft, err := a.inFolderOrHost("nft", "nftables")
	if err != nil {
		return err
	}
	files.put("/etc/protocols", textEntry(protocols))
	// Before 2.34, glibc reads /etc/protocols through libnss_files, loaded at run time.
	return files.putProgram("/usr/sbin/nft", nft, "libnss_files.so.2")
}

func (a assembler) putToolbox(ctx context.Context, files rootfs, c component) error {
	program, err := a.inFolderOrHost(c.program, "busybox-static")
	if err != nil {
		return err
	}
	if program.loader != "" {
		return fmt.Errorf("%s is not static; install busybox-static, or put a static busybox in %s", program.file, a.folder)
	}
	if err := a.checkVersion(ctx, program.file, c); err != nil {
		return err
	}
	applets, err := a.run(ctx, program.file, "--list")
	if err != nil {
		return err
	}
	for applet := range strings.FieldsSeq(applets) {
		files.put(path.Join(path.Dir(c.path), applet), linkEntry(c.program))
	}
	// The binary is added last, to replace the symlink made if busybox lists itself as an applet.
	return files.putProgram(c.path, program)
}

func (a assembler) checkVersion(ctx context.Context, file string, c component) error {
	if c.version == "" {
		return nil
	}
	reported, err := a.versionOf(ctx, file, cmp.Or(c.query, "--version"))
	if err == nil && reported != c.version {
		return &VersionError{Program: c.program, File: file, Reported: reported, Want: c.version}
	}
	return err
}

func (a assembler) versionOf(ctx context.Context, file, query string) (string, error) {
	out, err := a.run(ctx, file, query)
	if err != nil {
		return "", err
	}
	// Only the first line is parsed: later ones give the version of Go.
	line, _, _ := strings.Cut(out, "\n")
	if reported := versionPattern.FindString(line); reported != "" {
		return reported, nil
	}
	return "", fmt.Errorf("read the version of %s: none in %q", file, line)
}

// kubernetesVersion returns the version of the folder's API server.
func (a assembler) kubernetesVersion(ctx context.Context) (string, error) {
	server, err := a.inFolder("kube-apiserver")
	if err != nil {
		return "", err
	}
	return a.versionOf(ctx, server.file, "--version")
}

func (a assembler) inFolder(name string) (elfObject, error) {
	// The path must be absolute, or exec would look for a program in "." on PATH.
	file, err := filepath.Abs(filepath.Join(a.folder, name))
	if err != nil {
		return elfObject{}, err
	}
	if !exists(file) {
		return elfObject{}, fmt.Errorf("find %s: not in %s", name, a.folder)
	}
	return readObject(file)
}

// inFolderOrHost finds a program that the distribution's package pkg provides.
func (a assembler) inFolderOrHost(name, pkg string) (elfObject, error) {
	if exists(filepath.Join(a.folder, name)) {
		return a.inFolder(name)
	}
	// The sbin folders are tried explicitly, because only root has them on PATH.
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if file, err := exec.LookPath(candidate); err == nil {
			return readObject(file)
		}
	}
	return elfObject{}, fmt.Errorf("find %s: not in %s or on PATH; install %s", name, a.folder, pkg)
}

func exists(file string) bool {
	_, err := os.Stat(file)
	return err == nil
}

func runConfig(c component) v1.Config {
	config := v1.Config{
		User:       c.user,
		Entrypoint: []string{c.path},
		Env:        []string{"PATH=" + binDir + ":/usr/sbin:/usr/bin:/sbin:/bin", "LD_LIBRARY_PATH=" + libDir},
		WorkingDir: "/",
		Labels:     map[string]string{localLabel: "true"},
	}
	if c.program == busybox {
		config.Entrypoint, config.Cmd = nil, []string{"sh"}
	}
	return config
}

func pack(files rootfs, platform v1.Platform, run v1.Config) (image, error) {
	layer, err := measure(types.OCIUncompressedLayer, files.writeLayer)
	if err != nil {
		return image{}, err
	}
	config, err := jsonBlob(types.OCIConfigJSON, v1.ConfigFile{
		OS:           platform.OS,
		Architecture: platform.Architecture,
		Variant:      platform.Variant,
		Created:      v1.Time{Time: time.Unix(0, 0).UTC()},
		RootFS:       v1.RootFS{Type: "layers", DiffIDs: []v1.Hash{layer.Digest}},
		Config:       run,
	})
	if err != nil {
		return image{}, err
	}
	manifest, err := jsonBlob(types.OCIManifestSchema1, v1.Manifest{
		SchemaVersion: 2,
		MediaType:     types.OCIManifestSchema1,
		Config:        config.Descriptor,
		Layers:        []v1.Descriptor{layer.Descriptor},
	})
	return image{manifest: manifest, parts: []blob{config, layer}}, err
}
