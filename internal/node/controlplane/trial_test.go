package controlplane

import (
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/resources"
)

func TestOnlyItsOwnFaultsCountAgainstAPod(t *testing.T) {
	now := time.Now()
	ago := func(minutes int) time.Time { return now.Add(-time.Duration(minutes) * time.Minute) }
	crash := func(count int) cri.Run {
		return cri.Run{Crash: &cri.Crash{ExitCode: 1, Cause: "bad flag", Started: ago(1), Count: count}}
	}

	for name, test := range map[string]struct {
		seen  sighting
		fault string
	}{
		"crashes with all well":            {sighting{run: crash(2), clearSince: ago(9), unwellSince: ago(1)}, "it ended with status 1: bad flag"},
		"has crashed only once":            {sighting{run: crash(1), clearSince: ago(9), unwellSince: ago(1)}, ""},
		"crashes without a quorum":         {sighting{run: crash(5), unwellSince: ago(9)}, ""},
		"crashed before quorum came back":  {sighting{run: crash(5), clearSince: now, unwellSince: ago(9)}, ""},
		"is slow":                          {sighting{clearSince: ago(9), unwellSince: ago(1)}, ""},
		"never comes up although it could": {sighting{clearSince: ago(9), unwellSince: ago(3)}, "it was not healthy after 2m0s; see 'talosctl logs kubelet'"},
	} {
		assert.Equal(t, test.fault, test.seen.evidence(2, now).Fault, name)
	}
}

func TestPodsAreNotWithdrawnWhenTheAPIServerIsDown(t *testing.T) {
	server, scheduler := &component{name: k8s.APIServerID}, &component{name: k8s.SchedulerID}
	voting := resources.Membership{Voting: true}

	assert.Error(t, server.startCondition(resources.Membership{}, resources.APIServerHealth{}))
	assert.NoError(t, server.startCondition(voting, resources.APIServerHealth{}))
	assert.Error(t, scheduler.startCondition(voting, resources.APIServerHealth{}))
	assert.NoError(t, scheduler.startCondition(voting, resources.APIServerHealth{HasServed: true}))
}
