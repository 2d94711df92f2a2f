//go:build e2e

package bareapi

import (
	"path/filepath"
	"testing"

	"github.com/tholepin/thole/internal/release"
)

// StartEtcd starts an etcd with no API server, which ends with the test. It does not wait for it.
func StartEtcd(t *testing.T, args ...string) {
	t.Helper()
	dir := t.TempDir()
	run(t, extract(t, release.EtcdImage, "etcd", dir), append(args, "--data-dir="+filepath.Join(dir, "data"), "--unsafe-no-fsync", "--log-level=error")...)
}
