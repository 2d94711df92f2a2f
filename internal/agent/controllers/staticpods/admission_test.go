package staticpods

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestKubeletThatRejectsAControlPlanePodIsRestartedAFewTimesForEachSpec(t *testing.T) {
	var r readmission
	now := time.Unix(1000, 0)
	// restarts runs a kubelet for ten minutes, and returns how long each restarted one had run.
	restarts := func(spec, source string, phase corev1.PodPhase) (ages []time.Duration) {
		pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{sourceAnnotation: source}}, Status: corev1.PodStatus{Phase: phase}}
		for started, end := now, now.Add(10*time.Minute); now.Before(end); now = now.Add(time.Second) {
			if r.observe([]corev1.Pod{pod}, spec, started, now); r.restarted.Equal(started) {
				ages, started = append(ages, now.Sub(started)), now
			}
		}
		return ages
	}

	assert.Empty(t, restarts("1", "http", corev1.PodRunning))
	assert.Empty(t, restarts("1", "file", corev1.PodFailed))
	want := []time.Duration{4 * time.Second, 8 * time.Second, 16 * time.Second}
	assert.Equal(t, want, restarts("1", "http", corev1.PodFailed))
	assert.Empty(t, restarts("1", "http", corev1.PodFailed))
	assert.Equal(t, want, restarts("2", "http", corev1.PodFailed))
}
