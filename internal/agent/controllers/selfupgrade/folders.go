package selfupgrade

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/uuid"

	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/images"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/release"
)

// UnpackFromContainerd is an Upgrader's Unpack for the images of the node's containerd.
func UnpackFromContainerd(ctx context.Context, image, dir string) error {
	store, err := images.Connect(paths.ContainerdSocket)
	if err != nil {
		return err
	}
	defer store.Close()
	if err := files.MakeDir(filepath.Join(dir, "bin"), files.Access{Mode: 0o755}); err != nil {
		return err
	}
	if err := store.ExtractProgram(ctx, image, release.ImagePrefix+"/bin/thole", filepath.Join(dir, "bin", "thole")); err != nil {
		return fmt.Errorf("%w; give --image a release of Thole, such as %s", err, release.Image("VERSION"))
	}
	return store.ExtractPrograms(ctx, image, release.ImagePrefix+"/libexec/thole", filepath.Join(dir, "libexec", "thole"))
}

// describe asks a thole program what it is, which also shows that this host can run it.
func describe(ctx context.Context, program string) (info releaseInfo, err error) {
	text, err := command.Query(ctx, program, "version", "--output=json")
	if err != nil {
		return info, fmt.Errorf("its program does not run on this host: %w", err)
	}
	if json.Unmarshal([]byte(text), &info) != nil || info.Version == "" || info.StateFormat == 0 {
		return info, errors.New("its program is not a release of Thole that can be tried through the API")
	}
	return info, nil
}

// prune removes the folders of the releases that the record has dropped. One stays while any of
// its programs runs: containerd runs a pod's shim once more, to clean up after it.
func (u *Upgrader) prune() error {
	if !u.requests.TryLock() {
		return nil
	}
	defer u.requests.Unlock()
	kept := u.current().Releases
	return files.Prune(u.Dir, func(name string) bool {
		_, named := kept[name]
		return named || uuid.Validate(name) != nil || inUse(name)
	})
}

func inUse(id string) bool {
	links, _ := filepath.Glob("/proc/[0-9]*/exe") // The pattern is valid.
	for _, link := range links {
		if program, err := os.Readlink(link); err == nil && strings.Contains(program, "/"+id+"/") {
			return true
		}
	}
	return false
}
