// Package fileset writes the files that one program needs, and keeps its certificates
// renewed. A file that is already right is not touched.
package fileset

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/pki"
)

const (
	dirMode  fs.FileMode = 0o700
	fileMode fs.FileMode = 0o400
)

// Write puts a set on disk, and returns the earliest time at which a certificate
// needs renewal.
func Write(s hostspec.FileSet, now time.Time) (time.Time, error) {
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
		_, due, err := EnsureCertificate(certificate, fileAccess, now)
		if err != nil {
			return now, err
		}
		if due.Before(first) {
			first = due
		}
	}
	return first, nil
}

// EnsureCertificate returns the certificate and key in a certificate's file, and when they
// are next due for renewal. It first issues new ones if they are missing or due, and returns
// those even if it cannot store them.
func EnsureCertificate(c pki.Certificate, access files.Access, now time.Time) ([]byte, time.Time, error) {
	// An unreadable file is replaced like a missing one. If the fault persists, the write
	// reports it.
	stored, _ := os.ReadFile(c.Path)
	if due := c.Due(stored, now); due.After(now) {
		return stored, due, nil
	}
	issued, err := c.Issue(now)
	if err != nil {
		return nil, now, err
	}
	return issued, c.Due(issued, now), files.Write(c.Path, issued, access)
}
