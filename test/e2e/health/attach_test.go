//go:build e2e

package health

import (
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	talosconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tholepin/thole/internal/capitest"
	"github.com/tholepin/thole/pkg/attach"
	"github.com/tholepin/thole/test/e2e/harness"
)

// attach makes the cluster its own management cluster.
func (c cluster) attach(t *testing.T) {
	for _, version := range []string{"v1alpha3", "v1beta1", "v1beta2"} {
		t.Run("own CRDs, "+version, func(t *testing.T) {
			c.attachWith(t, version, c.Kubectl("create", "-f", "-", "-o", "name").With(ownCRDs(c.describe(t, version, true).Objects())))
		})
	}
	t.Run("upstream CRDs", func(t *testing.T) {
		dir := harness.Root("../shared/capi-crds")
		if _, err := os.Stat(dir); err != nil {
			t.Skip("the upstream CRDs are not beside the repository")
		}
		c.attachWith(t, "v1beta2", c.Kubectl("create", "-f", dir, "-o", "name"))
	})
}

// ownCRDs returns the least CRD for each kind among the objects.
func ownCRDs(objects []*unstructured.Unstructured) (text string) {
	seen := map[string]bool{}
	for _, object := range objects {
		kind, scope := object.GroupVersionKind(), "Namespaced"
		if object.GetNamespace() == "" {
			scope = "Cluster"
		}
		if !seen[kind.Kind] {
			seen[kind.Kind] = true
			text += fmt.Sprintf(`---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]s.%[2]s}
spec:
  group: %[2]s
  scope: %[3]s
  names: {plural: %[1]s, kind: %[4]s}
  versions:
    - {name: %[5]s, served: true, storage: true, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`, capitest.Plural(object), kind.Group, scope, kind.Kind, kind.Version)
		}
	}
	return text
}

func (c cluster) describe(t *testing.T, version string, sidero bool) capitest.Cluster {
	config, err := talosconfig.Open(c.Talosconfig())
	require.NoError(t, err)
	config.Contexts[config.Context].Endpoints = nil

	described := capitest.Cluster{Version: version, Name: "managed", Sidero: sidero, ControlPlanes: []string{c.cp}, Workers: []string{c.worker}}
	described.Talosconfig, err = config.Bytes()
	require.NoError(t, err)
	described.Kubeconfig, err = os.ReadFile(c.Kubeconfig())
	require.NoError(t, err)
	if described.Namespace = "neutral"; sidero {
		described.Namespace = "sidero"
	}
	return described
}

func (c cluster) attachWith(t *testing.T, version string, createCRDs harness.Command) {
	config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig())
	require.NoError(t, err)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	management := kubernetes.NewForConfigOrDie(config)

	defer c.Kubectl("delete", "crd", "--all").Run(t)
	createCRDs.Run(t)
	sidero, neutral := c.describe(t, version, true), c.describe(t, version, false)
	var objects []*unstructured.Unstructured
	for _, described := range []capitest.Cluster{sidero, neutral} {
		c.Kubectl("apply", "-f", "-").With("{apiVersion: v1, kind: Namespace, metadata: {name: " + described.Namespace + "}}").Run(t)
		objects = append(objects, described.Objects()...)
	}
	store(t, dynamic.NewForConfigOrDie(config), objects)

	for _, namespace := range []string{sidero.Namespace, neutral.Namespace} {
		managed, err := attach.Open(t.Context(), management, namespace, "managed", attach.Options{HealthTimeout: harness.Patience})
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
	c.attachCommand(t)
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
	output := c.Command("thole", "attach", "managed", "-n", "sidero", "--health", "--write-talosconfig", talos, "--write-kubeconfig", kube).Run(t)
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
