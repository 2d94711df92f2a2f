package staticpods

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestHandover(t *testing.T) {
	type moment struct {
		second float64
		pod    podState
		action action
	}
	var (
		gone       = podState{}
		folderLeft = podState{remains: true}
		exited     = podState{live: true, outdated: true, remains: true}
		running    = podState{running: true, live: true, outdated: true, remains: true}
		blocked    = podState{blocked: true}
		draining   = podState{running: true, live: true, remains: true, blocked: true}
		replaced   = podState{live: true, remains: true}
	)
	for name, test := range map[string]struct {
		noKubelet bool
		moments   []moment
	}{
		"the kubelet stops the pod": {moments: []moment{
			{0, running, omitPod}, {1, exited, omitPod}, {3, gone, omitPod}, {4, gone, listPod}, {5, gone, listPod}, {6, replaced, finish},
		}},
		"etcd stops": {moments: []moment{
			{0, draining, omitPod}, {1, draining, omitPod}, {3, blocked, omitPod}, {20, blocked, omitPod}, {21, gone, listPod}, {22, replaced, finish},
		}},
		"etcd stops as the next starts": {moments: []moment{{0, gone, listPod}, {1, draining, omitPod}, {2, draining, omitPod}, {5, draining, stopContainers}}},
		"it leaves the folder":          {moments: []moment{{0, running, omitPod}, {6, folderLeft, omitPod}, {7, folderLeft, listPod}}},
		"the pod is slow to stop":       {moments: []moment{{0, running, omitPod}, {1, running, omitPod}, {25, running, stopContainers}, {30, exited, omitPod}, {33, gone, listPod}}},
		"it ignores a running pod":      {moments: []moment{{0, running, omitPod}, {1, running, omitPod}, {4, running, stopContainers}, {10, exited, omitPod}, {11, exited, restartKubelet}}},
		"it ignores a crashing pod":     {moments: []moment{{0, exited, omitPod}, {1, exited, omitPod}, {7, exited, omitPod}, {8, exited, restartKubelet}}},
		"it never starts the next":      {moments: []moment{{0, gone, listPod}, {1, gone, listPod}, {21, gone, listPod}, {22, gone, restartKubelet}}},
		"the old pod starts late":       {moments: []moment{{0, gone, listPod}, {1, running, omitPod}, {2, running, omitPod}, {5, running, stopContainers}}},
		"nothing can stop the pod":      {moments: []moment{{0, running, omitPod}, {1, running, omitPod}, {46, running, stopContainers}, {47, running, finish}}},
		"no kubelet could start the next, so the old one keeps serving": {noKubelet: true, moments: []moment{
			{0, running, omitPod}, {600, running, omitPod}, {601, exited, omitPod}, {700, exited, omitPod}, {800, gone, listPod}, {900, gone, listPod},
		}},
	} {
		var h handover
		start := time.Now()
		for i, moment := range test.moments {
			now := start.Add(time.Duration(moment.second * float64(time.Second)))
			if i > 0 && !test.noKubelet {
				h.markFetched(now)
			}
			assert.Equal(t, moment.action, h.next(moment.pod, now), "%s, at %v s", name, moment.second)
		}
	}
}
