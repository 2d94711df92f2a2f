// Package fileset describes the files that one program needs, and writes them.
//
// A set has certificate requests instead of certificates, because those stay on disk
// and are renewed in place. Programs reload them without a restart, so they are not
// part of a set's hash.
package fileset

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/pki"
)

// Set is a group of files that only its owner can read.
type Set struct {
	Owner int
	// Dirs are made even if they stay empty.
	Dirs         []string
	Files        []File
	Certificates []pki.Certificate
}

// File is a file's path and content.
type File struct {
	Path    string
	Content []byte
	// Secret files are masked in previews.
	Secret bool
}

const (
	dirMode  fs.FileMode = 0o700
	fileMode fs.FileMode = 0o400
)

// Write puts the set on disk, and returns the earliest time at which a certificate
// needs renewal.
func (s Set) Write(now time.Time) (time.Time, error) {
	dirAccess, fileAccess := files.Access{Mode: dirMode, Owner: s.Owner}, files.Access{Mode: fileMode, Owner: s.Owner}
	for _, dir := range s.Dirs {
		if err := files.MakeDir(dir, dirAccess); err != nil {
			return now, fmt.Errorf("make folder: %w", err)
		}
	}
	for _, file := range s.Files {
		if err := files.MakeDir(filepath.Dir(file.Path), dirAccess); err != nil {
			return now, fmt.Errorf("make folder: %w", err)
		}
		if err := files.Write(file.Path, file.Content, fileAccess); err != nil {
			return now, err
		}
	}

	first := now.Add(pki.Year)
	for _, certificate := range s.Certificates {
		_, due, err := certificate.Ensure(fileAccess, now)
		if err != nil {
			return now, err
		}
		if due.Before(first) {
			first = due
		}
	}
	return first, nil
}

// Hash changes whenever a file's name or content does.
func Hash(list []File) string {
	hash := sha256.New()
	for _, file := range list {
		hash.Write(fmt.Appendf(nil, "%q %d\n", file.Path, len(file.Content)))
		hash.Write(file.Content)
	}
	return hex.EncodeToString(hash.Sum(nil)[:8])
}
