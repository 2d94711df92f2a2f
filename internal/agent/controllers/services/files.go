package services

import (
	"fmt"
	"os"
	"time"

	"github.com/tholepin/thole/internal/host/fileset"
	"github.com/tholepin/thole/internal/resources"
)

// writeFiles writes a spec's config files.
func writeFiles(spec resources.ServiceSpec) error {
	configs := fileset.Set{Owner: spec.User}
	for path, content := range spec.Files {
		configs.Files = append(configs.Files, fileset.File{Path: path, Content: []byte(content)})
	}
	_, err := configs.Write(time.Now())
	return err
}

// repairFiles puts back the config files of the running process if one is damaged,
// as the kubelet reads some of them again for each pod. The spec may be nil, or newer
// than the process, whose files it then does not have.
func (s *supervisor) repairFiles(spec *resources.ServiceSpec) error {
	if spec == nil || s.processSpec(*spec).Fingerprint() != s.process.Fingerprint {
		return nil
	}
	for path, content := range spec.Files {
		if found, err := os.ReadFile(path); err == nil && string(found) == content {
			continue
		}
		if err := writeFiles(*spec); err != nil {
			return fmt.Errorf("repair the files of %s: %w", s.ID, err)
		}
	}
	return nil
}
