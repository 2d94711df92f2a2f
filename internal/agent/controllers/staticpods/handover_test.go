package staticpods

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestHandover(t *testing.T) {
	type moment struct {
		second float64
		pod    sighting
		move   move
	}
	var (
		gone     = sighting{}
		untidy   = sighting{remains: true}
		exited   = sighting{live: true, outdated: true, remains: true}
		running  = sighting{running: true, live: true, outdated: true, remains: true}
		blocked  = sighting{blocked: true}
		draining = sighting{running: true, live: true, remains: true, blocked: true}
		replaced = sighting{live: true, remains: true}
	)
	for name, test := range map[string]struct {
		noKubelet bool
		moments   []moment
	}{
		"the kubelet stops the pod": {moments: []moment{
			{0, running, withhold}, {1, exited, withhold}, {3, gone, withhold}, {4, gone, offer}, {5, gone, offer}, {6, replaced, finish},
		}},
		"etcd stops": {moments: []moment{
			{0, draining, withhold}, {1, draining, withhold}, {3, blocked, withhold}, {20, blocked, withhold}, {21, gone, offer}, {22, replaced, finish},
		}},
		"etcd stops as the next starts": {moments: []moment{{0, gone, offer}, {1, draining, withhold}, {2, draining, withhold}, {5, draining, stopContainers}}},
		"it leaves the folder":          {moments: []moment{{0, running, withhold}, {6, untidy, withhold}, {7, untidy, offer}}},
		"the pod is slow to stop":       {moments: []moment{{0, running, withhold}, {1, running, withhold}, {25, running, stopContainers}, {30, exited, withhold}, {33, gone, offer}}},
		"it ignores a running pod":      {moments: []moment{{0, running, withhold}, {1, running, withhold}, {4, running, stopContainers}, {10, exited, withhold}, {11, exited, evict}}},
		"it ignores a crashing pod":     {moments: []moment{{0, exited, withhold}, {1, exited, withhold}, {7, exited, withhold}, {8, exited, evict}}},
		"it never starts the next":      {moments: []moment{{0, gone, offer}, {1, gone, offer}, {21, gone, offer}, {22, gone, evict}}},
		"the old pod starts late":       {moments: []moment{{0, gone, offer}, {1, running, withhold}, {2, running, withhold}, {5, running, stopContainers}}},
		"nothing can stop the pod":      {moments: []moment{{0, running, withhold}, {1, running, withhold}, {46, running, stopContainers}, {47, running, finish}}},
		"no kubelet could start the next, so the old one keeps serving": {noKubelet: true, moments: []moment{
			{0, running, withhold}, {600, running, withhold}, {601, exited, withhold}, {700, exited, withhold}, {800, gone, offer}, {900, gone, offer},
		}},
	} {
		var h handover
		start := time.Now()
		for i, moment := range test.moments {
			now := start.Add(time.Duration(moment.second * float64(time.Second)))
			if i > 0 && !test.noKubelet {
				h.hear(now)
			}
			assert.Equal(t, moment.move, h.next(moment.pod, now), "%s, at %v s", name, moment.second)
		}
	}
}
