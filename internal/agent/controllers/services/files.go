package services

import (
	"fmt"
	"os"
	"time"

	"github.com/tholepin/thole/internal/host/fileset"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/resources"
)

// writeFiles writes a spec's config files.
func writeFiles(spec resources.ServiceSpec) error {
	configs := hostspec.FileSet{Owner: spec.User}
	for path, content := range spec.Files {
		configs.Files = append(configs.Files, hostspec.File{Path: path, Content: []byte(content)})
	}
	_, err := fileset.Write(configs, time.Now())
	return err
}

// repairFiles rewrites the running process's config files if one is damaged, because the kubelet
// rereads some of them for each pod. It does nothing if spec is nil or is not the one that the
// process was started with.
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
