//go:build e2e

package manifests

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/test/e2e/bareapi"
)

// releaseSecret is the key of the digests in testdata/last-release.yaml.
const releaseSecret = "cluster: {secret: c2VjcmV0LW9mLXRoZS1sYXN0LXJlbGVhc2UtMDEyMzQ=}"

// restoreLastRelease writes what control plane "a" wrote in the last release. It returns
// that node's manifest, with old-edited changed and old-removed taken out.
func restoreLastRelease(t *testing.T, api *bareapi.Server) string {
	recorded, err := os.ReadFile("testdata/last-release.yaml")
	require.NoError(t, err)
	api.Kubectl("apply", "--server-side", "--field-manager=thole", "-f", "-").With(string(recorded)).Run(t)
	t.Cleanup(func() {
		for _, name := range []string{"old-tuned", "old-edited", "old-removed", "old-protected"} {
			_ = api.CoreV1().ConfigMaps(metav1.NamespaceDefault).Delete(context.Background(), name, metav1.DeleteOptions{}) // It may have been pruned.
		}
	})
	const job = "---\n{apiVersion: batch/v1, kind: Job, metadata: {name: old-job}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}\n"
	return inline(t, "app", configMap("old-tuned", "a: x")+configMap("old-edited", "a: z")+configMap("old-helm", "a: x")+job)
}

func fromLastRelease(t *testing.T, api *bareapi.Server) {
	manifest, a := restoreLastRelease(t, api), newPlane(t, api, "a")
	a.edit("kubectl-edit", "old-tuned", `{"data": {"a": "theirs"}}`)
	tuned, edited := a.live("old-tuned"), a.live("old-edited")

	a.boot(releaseSecret, manifest).settle()
	a.expect("configmap/old-helm", resources.ObjectTakenOver, "deleted after Helm")
	a.expect("job.batch/old-job", resources.ObjectFinished, "")
	a.expect("configmap/old-protected", resources.ObjectKept, pruneKey)
	a.expectData("old-edited", data("a=z"))
	a.expectData("old-removed", nil)
	a.expectData("old-helm", nil)
	assert.Equal(t, tuned, a.live("old-tuned"))
	assert.Equal(t, edited.UID, a.live("old-edited").UID)
	_, err := api.BatchV1().Jobs(metav1.NamespaceDefault).Get(t.Context(), "old-job", metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(err))
}

// besideLastRelease has "a" stay on the last release, which knows no Lease.
func besideLastRelease(t *testing.T, api *bareapi.Server) {
	manifest, b := restoreLastRelease(t, api), newPlane(t, api, "b")
	b.boot(releaseSecret, manifest, inline(t, "more", configMap("old-removed", "a: x")))
	b.expect("configmap/old-removed", resources.ObjectApplied, "")
	b.configure(releaseSecret, manifest)
	b.expect("configmap/old-edited", resources.ObjectDeferred, "control plane a has another text")
	b.expect("configmap/old-removed", resources.ObjectKept, "control plane a still has it")
	b.expect("job.batch/old-job", resources.ObjectFinished, "")
	assert.Equal(t, data("a=x", "b=x"), b.live("old-edited").Data)

	// The release must be able to read this node's entries, and this node its mark of expiry.
	entries := api.Kubectl("-n", "kube-system", "get", "configmap", "thole-manifests-b", "-o", "jsonpath={.data.objects}").Run(t)
	assert.Contains(t, entries, `{"kind":"ConfigMap","name":"old-removed","version":"v1","manifest":"99-more","digest":"6c7735c7a865fca2fa14f03c","retired":true}`)
	api.Kubectl("-n", "kube-system", "annotate", "configmap", "thole-manifests-a", "thole.dev/silent-since="+time.Now().UTC().Format(time.RFC3339)).Run(t)
	b.expectData("old-edited", data("a=z"))
	b.expectData("old-removed", nil)
}
