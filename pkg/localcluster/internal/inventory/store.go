//go:build linux

package inventory

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"

	"github.com/tholepin/thole/internal/host/files"
)

// RecordFile is the name of a cluster's record in its folder.
const RecordFile = "cluster.json"

// Store is the folder that has a folder for each cluster. It exists only while
// there are clusters, saves or unpacked images.
type Store string

// Dir returns a cluster's folder.
func (s Store) Dir(cluster string) string { return filepath.Join(string(s), cluster) }

// NodeDir returns the folder that is a node's disk.
func (s Store) NodeDir(cluster, node string) string {
	return filepath.Join(s.Dir(cluster), "nodes", node)
}

// ServerLog returns the log of the process behind a cluster's ports.
func (s Store) ServerLog(cluster string) string { return filepath.Join(s.Dir(cluster), "ports.log") }

// RegistryDir returns the folder with the images of a cluster's registry.
func (s Store) RegistryDir(cluster string) string { return filepath.Join(s.Dir(cluster), "registry") }

// WorkerConfig returns the file with the config for a cluster's first worker.
func (s Store) WorkerConfig(cluster string) string {
	return filepath.Join(s.Dir(cluster), "worker.yaml")
}

// Load reads a record. The error is fs.ErrNotExist if there is none.
func (s Store) Load(name string) (*Cluster, error) {
	var c Cluster
	if err := readJSON(filepath.Join(s.Dir(name), RecordFile), &c); err != nil {
		return nil, err
	}
	if c.Format != format {
		return nil, fmt.Errorf("read cluster %q: its record has format %d and this thole reads format %d; use the thole that created it", name, c.Format, format)
	}
	return &c, nil
}

// List reads every record, in order of name.
func (s Store) List() ([]*Cluster, error) {
	entries, err := os.ReadDir(string(s))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list clusters: %w", err)
	}
	var all []*Cluster
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		c, err := s.Load(entry.Name())
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		all = append(all, c)
	}
	return all, nil
}

// Save writes a record durably.
func (s Store) Save(c *Cluster) error {
	c.Format = format
	if err := makePublicDir(s.Dir(c.Name)); err != nil {
		return err
	}
	return writeJSON(filepath.Join(s.Dir(c.Name), RecordFile), c)
}

// CheckNoMounts must pass before anything in a cluster's folder is deleted.
func (s Store) CheckNoMounts(name string) error {
	dir, err := filepath.EvalSymlinks(s.Dir(name))
	if err != nil {
		return err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	if err != nil {
		return fmt.Errorf("list mounts: %w", err)
	}
	if len(mounts) > 0 {
		// Nodes mount only in their own namespace, so this is someone else's data.
		return fmt.Errorf("remove %s: something is mounted on %s; unmount it", dir, mounts[0].Mountpoint)
	}
	return nil
}

// RemoveFiles removes all that is in a cluster's folder except its record.
func (s Store) RemoveFiles(name string) error {
	if err := s.CheckNoMounts(name); err != nil {
		return err
	}
	dir := s.Dir(name)
	entries, err := os.ReadDir(dir)
	errs := []error{err}
	for _, entry := range entries {
		if entry.Name() != RecordFile {
			errs = append(errs, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(errs...)
}

// Forget removes a record, whole or half written, and its folder if nothing
// else is in it. The caller holds the store's lock.
func (s Store) Forget(name string) error {
	path := filepath.Join(s.Dir(name), RecordFile)
	return errors.Join(removeFile(path), removeIfEmpty(s.Dir(name)))
}

func readJSON(path string, v any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("parse %s: %w", path, err)
	}
	return nil
}

func writeJSON(path string, v any) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return fmt.Errorf("encode %s: %w", path, err)
	}
	return files.Write(path, append(data, '\n'), files.Access{Mode: 0o644})
}
