package controlplane

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestPodUIDFollowsThePodAndTheNode(t *testing.T) {
	uid := func(version, nodeName string) types.UID {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"version": version}}}
		identify(pod, nodeName)
		return pod.UID
	}
	assert.Regexp(t, "^[0-9a-f]{32}$", uid("1", "a"))
	assert.Equal(t, uid("1", "a"), uid("1", "a"))
	assert.NotEqual(t, uid("1", "a"), uid("2", "a"))
	assert.NotEqual(t, uid("1", "a"), uid("1", "b"))
}
