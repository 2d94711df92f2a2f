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

func TestAStoredPodFollowsItsFilesToAnotherUser(t *testing.T) {
	podOf := func(user int64, image string) *corev1.Pod {
		pod := &corev1.Pod{Spec: corev1.PodSpec{SecurityContext: &corev1.PodSecurityContext{RunAsUser: &user}, Containers: []corev1.Container{{Image: image}}}}
		pod.Annotations = map[string]string{}
		identify(pod, "node")
		return pod
	}
	stored := podOf(1, "stored")
	assert.Equal(t, podOf(1, "stored"), withUserOf(podOf(1, "rendered"), stored, "node"))
	moved := withUserOf(podOf(2, "rendered"), stored, "node")
	assert.Equal(t, podOf(2, "stored").Spec, moved.Spec)
	assert.NotEqual(t, stored.UID, moved.UID)
}
