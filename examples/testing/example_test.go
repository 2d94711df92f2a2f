//go:build e2e && long

// Package testing_test sets a cluster up once, and gives each test a clean copy of it. It runs as
// root, after "make build bundle":
//
//	go test -tags 'e2e long' ./examples/testing
package testing_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tholepin/thole/pkg/localcluster"
)

func TestEachCaseStartsFromTheSave(t *testing.T) {
	cluster, err := localcluster.Create(t.Context(), localcluster.Options{
		Name: "example", Binary: "../../bin/thole", Bundle: "../../bin/bundle.tar", Offline: true, Private: true,
	})
	require.NoError(t, err) // Its text has the root cause and the log lines.
	t.Cleanup(func() { assert.NoError(t, cluster.Destroy(context.Background())) })

	// A real suite installs its operators here.
	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}}
	_, err = connect(t, cluster).CoreV1().ConfigMaps("default").Create(t.Context(), settings, metav1.CreateOptions{})
	require.NoError(t, err)
	require.NoError(t, cluster.Save(t.Context(), "example", localcluster.SaveOptions{Replace: true}))
	t.Cleanup(func() { assert.NoError(t, localcluster.Forget(context.Background(), "example")) })

	for _, name := range []string{"the first case deletes it", "and so can the second"} {
		t.Run(name, func(t *testing.T) {
			require.NoError(t, cluster.Restore(t.Context(), "example", localcluster.RestoreOptions{}))
			assert.NoError(t, connect(t, cluster).CoreV1().ConfigMaps("default").Delete(t.Context(), settings.Name, metav1.DeleteOptions{}))
		})
	}
}

// connect makes a new client: a restore ends every connection without notice.
func connect(t *testing.T, cluster *localcluster.Cluster) kubernetes.Interface {
	config, err := clientcmd.BuildConfigFromFlags("", cluster.Kubeconfig())
	require.NoError(t, err)
	client, err := kubernetes.NewForConfig(config)
	require.NoError(t, err)
	return client
}
