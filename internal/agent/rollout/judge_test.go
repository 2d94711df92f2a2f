package rollout

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var start = time.Unix(1000, 0)

func second(n int) time.Time { return start.Add(time.Duration(n) * time.Second) }

// verdictAt returns the second in which a failure that never ends becomes the verdict.
func verdictAt(judge *Judge, from int, failure Failure, speed float64) int {
	for n := from; ; n++ {
		if judge.Fail(second(n), failure, false, speed) {
			return n
		}
	}
}

func TestPatienceRunsOutMoreSlowlyOnABusyHost(t *testing.T) {
	failure := Failure{Patience: 10 * time.Second}
	assert.Equal(t, 11, verdictAt(NewJudge(start, 0), 1, failure, 1))
	assert.Equal(t, 41, verdictAt(NewJudge(start, 0), 1, failure, 0.25))
}

func TestCheckIsNotChargedForTheTimeOfItsCause(t *testing.T) {
	judge := NewJudge(start, 0)
	for n := 1; n < 30; n++ {
		assert.False(t, judge.Fail(second(n), Failure{Rank: 0, Patience: time.Minute}, false, 1))
	}
	assert.Equal(t, 40, verdictAt(judge, 30, Failure{Rank: 1, Patience: 10 * time.Second}, 1))
}

func TestCrashCountsOnlyIfItsRunBeganWithAllThatItNeeds(t *testing.T) {
	for started, conclusive := range map[int]bool{-5: false, 2: false, 4: true} {
		judge := NewJudge(start, 0)
		judge.Fail(second(3), Failure{Rank: 0, Patience: time.Minute}, false, 1)
		assert.Equal(t, conclusive, judge.Fail(second(5), Failure{Rank: 1, Patience: time.Minute, CrashedRun: second(started)}, false, 1), started)
	}
}

func TestOnlyAQuickCheckStartsTheProbationAnew(t *testing.T) {
	judge := NewJudge(start, 2*time.Second)
	assert.False(t, judge.Steady(second(5)))
	judge.Pass(second(5))
	assert.False(t, judge.Steady(second(6)))
	judge.Fail(second(7), Failure{Patience: time.Minute}, true, 1)
	assert.True(t, judge.Steady(second(8)))
	judge.Fail(second(8), Failure{Patience: time.Minute}, false, 1)
	assert.False(t, judge.Steady(second(20)))
}
