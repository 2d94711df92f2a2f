package lifecycle

import (
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/internal/resources"
)

func TestAnOperatorsCordonOutlastsAnAbortedReset(t *testing.T) {
	own := k8s.NodeStatusSpec{Unschedulable: true}
	assert.True(t, cordon(own, resources.Lifecycle{Action: resources.Shutdown}).empty())
	assert.True(t, cordon(own, resources.Lifecycle{Action: resources.Reset, KeepConfig: true}).empty())
	assert.Equal(t, nodePatch{annotations: map[string]*string{resources.AnnotationReset: new("true")}}, cordon(own, resources.Lifecycle{Action: resources.Reset}))

	own.Annotations = map[string]string{resources.AnnotationReset: "true"}
	assert.Equal(t, nodePatch{annotations: map[string]*string{resources.AnnotationReset: nil}}, uncordon(own))
	own.Annotations[constants.AnnotationCordonedKey] = "true"
	assert.Equal(t, new(false), uncordon(own).unschedulable)
}
