// Package hostspec has the plain values by which render says what a host must have:
// files, and open ports. The packages under host apply them.
//
// It does no I/O. It exists so that render and host need not import each other.
package hostspec

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/tholepin/thole/internal/pki"
)

// FileSet is the files that one program needs. Only their owner can read them.
type FileSet struct {
	Owner int
	// Dirs are made even if they stay empty.
	Dirs  []string
	Files []File
	// Certificates are requests, because the certificates stay on disk and are renewed in
	// place. Programs reload them without a restart, so no hash covers them.
	Certificates []pki.Certificate
}

// File is a file's path and content.
type File struct {
	Path    string
	Content []byte
	// Secret files are masked in previews.
	Secret bool
}

// HashFiles changes whenever a file's name or content does.
func HashFiles(list []File) string {
	hash := sha256.New()
	for _, file := range list {
		hash.Write(fmt.Appendf(nil, "%q %d\n", file.Path, len(file.Content)))
		hash.Write(file.Content)
	}
	return hex.EncodeToString(hash.Sum(nil)[:8])
}
