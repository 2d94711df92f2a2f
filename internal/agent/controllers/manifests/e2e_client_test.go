//go:build e2e

package manifests

import (
	"encoding/json"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/test/e2e/bareapi"
)

// These tests make the writes of "talosctl upgrade-k8s". test/e2e/clients runs the real clients.

// shown returns the ConfigMaps of the manifest "app", as a client reads them.
func (p *plane) shown() (all []corev1.ConfigMap) {
	require.NoError(p.t, p.applier.Refresh(p.t.Context(), p))
	for _, item := range resources.Manifests.ID("99-app").Get(p).Items {
		var object corev1.ConfigMap
		require.NoError(p.t, render.Decode(item.Object, &object))
		all = append(all, object)
	}
	return all
}

func clientFindsNothingToHarm(t *testing.T, api *bareapi.Server) {
	p := newPlane(t, api, "a").boot(inline(t, "app", configMap("just-taken", "a: x")))
	p.settle()
	require.Len(t, p.shown(), 1)

	configMaps := api.CoreV1().ConfigMaps(constants.KubernetesInventoryNamespace)
	listed, err := configMaps.Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: constants.KubernetesBootstrapManifestsInventoryName}, Data: data("default_just-taken__ConfigMap="),
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	p.edit("helm", "just-taken", `{"data": {"a": "z"}}`)

	assert.Empty(t, p.shown())
	listed, err = configMaps.Get(t.Context(), listed.Name, metav1.GetOptions{})
	require.NoError(t, err)
	assert.Empty(t, listed.Data)
}

func clientKeepsNoField(t *testing.T, api *bareapi.Server) {
	configMaps, p := api.CoreV1().ConfigMaps(metav1.NamespaceDefault), newPlane(t, api, "a").boot()
	for name, write := range map[string]func(corev1.ConfigMap) error{
		"applied": func(object corev1.ConfigMap) error {
			text, err := json.Marshal(object)
			require.NoError(t, err)
			_, err = configMaps.Patch(t.Context(), object.Name, types.ApplyPatchType, text, metav1.PatchOptions{FieldManager: "talos", Force: new(true)})
			return err
		},
		// The API server names this field manager after the client's file.
		"replaced": func(object corev1.ConfigMap) error {
			_, err := configMaps.Update(t.Context(), &object, metav1.UpdateOptions{FieldManager: "talosctl-linux-amd64"})
			return err
		},
	} {
		api.Kubectl("create", "configmap", name).Run(t)
		p.configure(inline(t, "app", configMap(name, "kept: x, dropped: x")))
		p.expectData(name, data("kept=x", "dropped=x"))
		p.edit("kubectl-edit", name, `{"data": {"dropped": "edited"}}`)
		require.NoError(t, write(p.shown()[0]))

		p.configure(inline(t, "app", configMap(name, "kept: x")))
		p.expectData(name, data("kept=x"))
		p.configure()
		p.expect("configmap/"+name, resources.ObjectKept, "before its manifest")
	}
}
