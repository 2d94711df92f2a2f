package nodeobject

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
)

// converge also checks that one round is enough.
func converge(t *testing.T, node *corev1.Node, wanted render.NodeMetadata) (clashes []string) {
	planFor := func() ([]edit, []string) {
		return plan(kube.Node{Labels: node.Labels, Annotations: node.Annotations, Taints: node.Spec.Taints}, wanted)
	}
	edits, clashes := planFor()
	for _, one := range edits {
		one.applyTo(node)
	}
	again, _ := planFor()
	assert.Empty(t, again)
	return clashes
}

func TestOnlyWhatTheConfigSetIsChanged(t *testing.T) {
	theirs := corev1.Taint{Key: "theirs", Effect: corev1.TaintEffectNoExecute}
	registered := corev1.Taint{Key: "registered", Effect: corev1.TaintEffectNoSchedule}
	node := &corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{registered, theirs}}}
	node.Labels = map[string]string{"zone": "theirs"}

	clashes := converge(t, node, render.NodeMetadata{
		Labels: map[string]string{"zone": "ours", "rack": "a", "empty": ""}, Annotations: map[string]string{"note": "hi"}, Taints: []corev1.Taint{registered},
	})
	assert.Equal(t, []string{"label zone"}, clashes)
	assert.Equal(t, map[string]string{"zone": "theirs", "rack": "a", "empty": ""}, node.Labels)
	assert.Equal(t, []corev1.Taint{registered, theirs}, node.Spec.Taints, "a worker may not even reorder its taints")
	assert.Equal(t, `["empty","rack"]`, node.Annotations["talos.dev/owned-labels"])

	converge(t, node, render.NodeMetadata{Labels: map[string]string{"rack": "b"}})
	assert.Equal(t, map[string]string{"zone": "theirs", "rack": "b"}, node.Labels)
	assert.Equal(t, map[string]string{"talos.dev/owned-labels": `["rack"]`}, node.Annotations)
	assert.Equal(t, []corev1.Taint{theirs}, node.Spec.Taints)
}
