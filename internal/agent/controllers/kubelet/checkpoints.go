package kubelet

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// checkpoint is a state file of the kubelet's CPU or memory manager, and the file in which the
// agent records the settings that it was written with.
type checkpoint struct {
	render.Checkpoint
	record string
}

// eachCheckpoint calls step for every checkpoint of the kubelet that spec describes.
func eachCheckpoint(spec resources.ServiceSpec, step func(checkpoint) error) error {
	all, err := render.KubeletCheckpoints(spec.Args, spec.Files)
	for _, wanted := range all {
		err = errors.Join(err, step(checkpoint{Checkpoint: wanted, record: paths.KubeletConfig + "/" + filepath.Base(wanted.Path) + ".settings"}))
	}
	return err
}

// dropIfStale removes a checkpoint that was written with other settings, because the kubelet would
// refuse to start with it. Any other is kept, or running containers would lose their exclusive
// CPUs. The kubelet must not be running.
func (c checkpoint) dropIfStale() error {
	content, err := os.ReadFile(c.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read the kubelet's checkpoint: %w", err)
	}
	var state struct {
		PolicyName string `json:"policyName"`
	}
	stale := json.Unmarshal(content, &state) != nil || state.PolicyName != c.Policy
	if recorded, known := c.recorded(); known && recorded != c.digest() {
		stale = true
	}
	if stale {
		if err := files.Remove(c.Path); err != nil {
			return fmt.Errorf("remove the kubelet's checkpoint: %w", err)
		}
	}
	return files.Write(c.record, []byte(c.digest()), files.Private)
}

// recordIfUnknown records the current settings for an already running kubelet whose record is
// missing or damaged.
func (c checkpoint) recordIfUnknown() error {
	if _, known := c.recorded(); known {
		return nil
	}
	return files.Write(c.record, []byte(c.digest()), files.Private)
}

// digest is the content of the record. It is a hash, so that a damaged record can be told from one
// of other settings.
func (c checkpoint) digest() string { return fmt.Sprintf("%x", sha256.Sum256([]byte(c.Settings))) }

func (c checkpoint) recorded() (digest string, known bool) {
	text, _ := os.ReadFile(c.record) // An unreadable record counts as unknown.
	sum, err := hex.DecodeString(string(text))
	return string(text), err == nil && len(sum) == sha256.Size
}
