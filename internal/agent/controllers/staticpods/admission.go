package staticpods

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// statusTime is how long a kubelet gets to update its Node before the first restart. It
	// doubles for each further one.
	statusTime = 4 * time.Second
	// maxReadmissions ends the restarts for a pod that really does not fit.
	maxReadmissions = 3
)

// readmission decides when to restart a kubelet that has rejected a control plane pod.
//
// A starting kubelet (seen with 1.34.3) admits pods against the allocatable resources that the
// previous kubelet wrote to the Node, and never admits a rejected static pod again. So after
// maxPods was too low, the control plane stays down even with a corrected setting, until one more
// restart. The change "kubelet setting maxPods" in test/e2e/harmful reproduces this.
type readmission struct {
	// spec is the version of the kubelet's spec that restarts counts for.
	spec     string
	restarts int
	// restarted is the start time of the last kubelet that was asked to restart.
	restarted time.Time
}

// observe takes the kubelet's static pods, and updates restarted if the kubelet must restart.
func (r *readmission) observe(pods []corev1.Pod, spec string, started, now time.Time) {
	if spec != r.spec {
		r.spec, r.restarts = spec, 0
	}
	// A control plane pod restarts its container for ever, so it fails only if it is rejected.
	rejected := slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
		return pod.Annotations[sourceAnnotation] == "http" && pod.Status.Phase == corev1.PodFailed
	})
	if rejected && started.After(r.restarted) && r.restarts < maxReadmissions && now.Sub(started) >= statusTime<<r.restarts {
		r.restarts, r.restarted = r.restarts+1, started
	}
}
