package rollout

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestJudge(t *testing.T) {
	good, patch, minor := &Version[int]{ID: "good", Minor: "33"}, &Version[int]{ID: "patch", Minor: "33"}, &Version[int]{ID: "minor", Minor: "34"}
	type state = record[int]
	healthy, crashed := Evidence{Healthy: true}, Evidence{Fault: "it crashed"}
	rejected := state{Good: good, Rejection: &rejection{ID: "patch", Cause: "it crashed", Ran: true}}

	for name, test := range map[string]struct {
		before     state
		evidence   Evidence
		healthyFor time.Duration
		after      state
	}{
		"the first spec is good at once":             {state{Trial: patch}, healthy, 0, state{Good: patch}},
		"the first spec has nothing to go back to":   {state{Trial: patch}, crashed, 0, state{Trial: patch}},
		"no evidence, no verdict":                    {state{Good: good, Trial: patch}, Evidence{}, 0, state{Good: good, Trial: patch}},
		"a healthy spec stays on probation":          {state{Good: good, Trial: patch}, healthy, time.Second, state{Good: good, Trial: patch}},
		"and is good after it":                       {state{Good: good, Trial: patch}, healthy, probation, state{Good: patch}},
		"a fault rejects it":                         {state{Good: good, Trial: patch}, crashed, 0, rejected},
		"even between two healthy moments":           {state{Good: good, Trial: patch}, Evidence{Healthy: true, Fault: "it crashed"}, 0, rejected},
		"a minor version that has served is forever": {state{Good: good, Trial: minor}, healthy, 0, state{Good: minor}},
	} {
		assert.Equal(t, test.after, test.before.judge(test.evidence, test.healthyFor, ""), name)
	}
}

func TestWant(t *testing.T) {
	good, bad, next := &Version[int]{ID: "good"}, &Version[int]{ID: "bad"}, Version[int]{ID: "next"}
	rejected := record[int]{Good: good, Rejection: &rejection{ID: "bad", Context: "files"}}

	assert.Equal(t, rejected, rejected.want(*bad, "files", false))
	assert.Nil(t, rejected.want(*bad, "other files", false).Rejection)
	assert.Nil(t, rejected.want(next, "files", false).Rejection)
	assert.Equal(t, record[int]{}, rejected.want(Version[int]{ID: "bad", Lineage: "new"}, "files", false))

	onTrial := record[int]{Good: good, Trial: bad}
	assert.Equal(t, record[int]{Good: good}, onTrial.want(next, "", false))
	assert.Equal(t, record[int]{Good: bad}, onTrial.want(next, "", true))
}

func TestChangesGiveNamesOnly(t *testing.T) {
	assert.Equal(t, "--added, --bare, --changed, --removed",
		changes(Flags([]string{"--same=1", "--changed=old", "--removed=1"}), Flags([]string{"--same=1", "--changed=secret", "--added=1", "--bare"})))
}
