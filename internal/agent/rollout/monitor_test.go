package rollout

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var start = time.Unix(1000, 0)

func second(n int) time.Time { return start.Add(time.Duration(n) * time.Second) }

// failsAt returns the second in which a failure that never ends fails the phase.
func failsAt(monitor *Monitor, from int, failure Failure, speed float64) int {
	for n := from; ; n++ {
		if monitor.Fail(second(n), failure, false, speed) {
			return n
		}
	}
}

func TestGraceRunsOutMoreSlowlyOnABusyHost(t *testing.T) {
	failure := Failure{Grace: 10 * time.Second}
	assert.Equal(t, 11, failsAt(NewMonitor(start, 0), 1, failure, 1))
	assert.Equal(t, 41, failsAt(NewMonitor(start, 0), 1, failure, 0.25))
}

func TestCheckIsNotChargedForTheTimeOfItsCause(t *testing.T) {
	monitor := NewMonitor(start, 0)
	for n := 1; n < 30; n++ {
		assert.False(t, monitor.Fail(second(n), Failure{Rank: 0, Grace: time.Minute}, false, 1))
	}
	assert.Equal(t, 40, failsAt(monitor, 30, Failure{Rank: 1, Grace: 10 * time.Second}, 1))
}

func TestCrashCountsOnlyIfItsRunBeganWithAllThatItNeeds(t *testing.T) {
	for started, conclusive := range map[int]bool{-5: false, 2: false, 4: true} {
		monitor := NewMonitor(start, 0)
		monitor.Fail(second(3), Failure{Rank: 0, Grace: time.Minute}, false, 1)
		assert.Equal(t, conclusive, monitor.Fail(second(5), Failure{Rank: 1, Grace: time.Minute, CrashedRun: second(started)}, false, 1), started)
	}
}

func TestOnlyAQuickCheckRestartsTheHealthyTime(t *testing.T) {
	monitor := NewMonitor(start, 2*time.Second)
	assert.False(t, monitor.Steady(second(5)))
	monitor.Pass(second(5))
	assert.False(t, monitor.Steady(second(6)))
	monitor.Fail(second(7), Failure{Grace: time.Minute}, true, 1)
	assert.True(t, monitor.Steady(second(8)))
	monitor.Fail(second(8), Failure{Grace: time.Minute}, false, 1)
	assert.False(t, monitor.Steady(second(20)))
}
