//go:build e2e

package health

import (
	"context"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	talosconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tholepin/thole/internal/testutil/capitest"
	"github.com/tholepin/thole/pkg/attach"
	"github.com/tholepin/thole/test/e2e/harness"
)

// attach makes the cluster its own management cluster.
func (c cluster) attach(t *testing.T) {
	for _, version := range coreVersions {
		t.Run("own CRDs, "+version, func(t *testing.T) {
			c.Kubectl("apply", "-f", "-").With(ownCRDs(c.describe(t, version, "any", true).Objects())).Run(t)
			c.attachIn(t, version, version)
		})
	}
	t.Run("the command", c.attachCommand)
	t.Run("upstream CRDs", func(t *testing.T) {
		dir := harness.Root("../shared/capi-crds")
		if _, err := os.Stat(dir); err != nil {
			t.Skip("the upstream CRDs are not beside the repository")
		}
		c.Kubectl("delete", "crd", "--all").Run(t)
		c.Kubectl("create", "--validate=false", "-f", dir).Run(t)
		c.attachIn(t, "v1beta2", "upstream")
	})
}

var coreVersions = []string{"v1alpha3", "v1beta1", "v1beta2"}

// ownCRDs returns the least CRD for each kind among the objects. It serves only their version.
func ownCRDs(objects []*unstructured.Unstructured) (text string) {
	seen := map[string]bool{}
	for _, object := range objects {
		kind, scope := object.GroupVersionKind(), "Namespaced"
		if object.GetNamespace() == "" {
			scope = "Cluster"
		}
		if !seen[kind.Kind] {
			seen[kind.Kind] = true
			versions := []string{kind.Version}
			if kind.Group == "cluster.x-k8s.io" {
				versions = coreVersions
			}
			text += fmt.Sprintf(`---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]s.%[2]s}
spec:
  group: %[2]s
  scope: %[3]s
  names: {plural: %[1]s, kind: %[4]s}
  versions:
`, capitest.Plural(object), kind.Group, scope, kind.Kind)
			for i, version := range versions {
				text += fmt.Sprintf("    - {name: %s, served: %t, storage: %t, subresources: {status: {}}, %s}\n", version, version == kind.Version, i == 0,
					"schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}")
			}
		}
	}
	return text
}

func (c cluster) describe(t *testing.T, version, namespace string, sidero bool) capitest.Cluster {
	config, err := talosconfig.Open(c.Talosconfig())
	require.NoError(t, err)
	config.Contexts[config.Context].Endpoints = nil

	described := capitest.Cluster{Version: version, Namespace: namespace, Name: "managed", Sidero: sidero, ControlPlanes: []string{c.cp}, Workers: []string{c.worker}}
	described.Talosconfig, err = config.Bytes()
	require.NoError(t, err)
	described.Kubeconfig, err = os.ReadFile(c.Kubeconfig())
	require.NoError(t, err)
	return described
}

func (c cluster) attachIn(t *testing.T, version, prefix string) {
	config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig())
	require.NoError(t, err)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	management := kubernetes.NewForConfigOrDie(config)

	sidero, neutral := c.describe(t, version, prefix+"-sidero", true), c.describe(t, version, prefix+"-neutral", false)
	var objects []*unstructured.Unstructured
	for _, described := range []capitest.Cluster{sidero, neutral} {
		_, err := management.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: described.Namespace}}, metav1.CreateOptions{})
		require.NoError(t, err)
		objects = append(objects, described.Objects()...)
	}
	store(t, dynamic.NewForConfigOrDie(config), objects)

	for _, namespace := range []string{sidero.Namespace, neutral.Namespace} {
		// Discovery follows a change of the CRDs a moment later.
		ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
		managed, err := attach.Open(ctx, management, namespace, "managed", attach.Options{Wait: true, RetryInterval: time.Second})
		cancel()
		require.NoError(t, err)
		assert.Equal(t, []netip.Addr{netip.MustParseAddr(c.cp)}, managed.ControlPlanes)
		assert.Equal(t, []netip.Addr{netip.MustParseAddr(c.worker)}, managed.Workers)
		assert.Empty(t, managed.Warnings)
		assert.NoError(t, managed.Health(t.Context()))
		nodes, err := managed.Kubernetes.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		assert.Len(t, nodes.Items, 2)
		_, err = managed.Talos.Version(t.Context())
		assert.NoError(t, err)
		assert.NoError(t, managed.Close())
	}
}

// store writes objects all at once, as the server holds each write to a new CRD for two seconds.
func store(t *testing.T, client dynamic.Interface, objects []*unstructured.Unstructured) {
	harness.Eventually(t, func(collect *assert.CollectT) {
		var writes errgroup.Group
		for _, object := range objects {
			writes.Go(func() error {
				resource := client.Resource(object.GroupVersionKind().GroupVersion().WithResource(capitest.Plural(object))).Namespace(object.GetNamespace())
				options := metav1.ApplyOptions{FieldManager: "test"}
				_, err := resource.Apply(t.Context(), object.GetName(), object, options)
				if err == nil && object.Object["status"] != nil {
					_, err = resource.ApplyStatus(t.Context(), object.GetName(), object, options)
				}
				return err
			})
		}
		assert.NoError(collect, writes.Wait())
	})
}

func (c cluster) attachCommand(t *testing.T) {
	dir := t.TempDir()
	talos, kube := filepath.Join(dir, "talosconfig"), filepath.Join(dir, "kubeconfig")
	output := c.Command("thole", "attach", "managed", "-n", "v1beta2-sidero", "--health", "--write-talosconfig", talos, "--write-kubeconfig", kube).Run(t)
	assert.Regexp(t, `cp-0 +controlplane +Running +`+c.cp+` +from Server uuid-cp-0 status.addresses`, output)
	assert.Contains(t, output, "sidero/managed is healthy")

	c.Talosctl(c.worker, "version", "--talosconfig", talos).Run(t)
	assert.Contains(t, c.Kubectl("--kubeconfig", kube, "get", "nodes").Run(t), c.workerName)
	for _, path := range []string{talos, kube} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, fs.FileMode(0o600), info.Mode())
	}
	assert.Contains(t, c.Command("thole", "attach", "managed", "-A").Fail(t), "ambiguous")
	assert.Contains(t, c.Command("thole", "attach", "managed").Fail(t), "Cluster default/managed does not exist")
}
