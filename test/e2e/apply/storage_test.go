//go:build e2e && long

package apply_test

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/test/e2e/harness"
)

const bucket, accessKeyID, secretAccessKey = "backups", "tester", "hunter2hunter2"

// storage is a SeaweedFS server whose S3 port the nodes reach.
type storage struct {
	url    string
	client *minio.Client
}

func startStorage(t *testing.T, gateway netip.Addr) storage {
	programs, _ := filepath.Glob(harness.Root(".cache/seaweedfs-*/bin/weed"))
	require.NotEmpty(t, programs, "run 'make test-long'")
	dir := t.TempDir()
	logins := fmt.Sprintf(`{"identities": [{"name": "test", "actions": ["Admin"], "credentials": [{"accessKey": %q, "secretKey": %q}]}]}`, accessKeyID, secretAccessKey)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "s3.json"), []byte(logins), 0o600))
	server := exec.Command(programs[0], "-logdir=.", "server", "-dir=.", "-ip=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=32",
		"-filer.localSocket=filer.sock", "-s3", "-s3.config=s3.json", "-s3.ip.bind="+gateway.String(), "-s3.port=8333", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock")
	server.Dir, server.Env = dir, []string{"HOME=" + dir}
	harness.StartChild(t, server)

	address := netip.AddrPortFrom(gateway, 8333).String()
	client, err := minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(accessKeyID, secretAccessKey, ""), MaxRetries: 1})
	require.NoError(t, err)
	harness.Eventually(t, func(c *assert.CollectT) {
		assert.NoError(c, client.MakeBucket(t.Context(), bucket, minio.MakeBucketOptions{}))
	})
	harness.Eventually(t, func(c *assert.CollectT) {
		_, err := client.PutObject(t.Context(), bucket, "test/notes.txt", strings.NewReader("mine"), 4, minio.PutObjectOptions{})
		assert.NoError(c, err)
	})
	return storage{url: "http://" + address + "/" + bucket + "/test", client: client}
}

// objects returns the names that have a text in them, oldest snapshot first.
func (s storage) objects(t *testing.T, text string) (names []string) {
	for object := range s.client.ListObjectsIter(t.Context(), bucket, minio.ListObjectsOptions{Prefix: "test/"}) {
		if assert.NoError(t, object.Err) && strings.Contains(object.Key, text) {
			names = append(names, strings.TrimPrefix(object.Key, "test/"))
		}
	}
	return names
}
