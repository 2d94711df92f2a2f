package reconciletest

import (
	"testing/synctest"
	"time"
)

// Advance moves the fake clock of a synctest.Test on, and returns once the controllers have done
// all that became due. It takes no real time.
func Advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
