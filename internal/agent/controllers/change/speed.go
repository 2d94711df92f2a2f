package change

import (
	"fmt"
	"os"
	"runtime"
)

// slowest bounds how much longer a trial takes on a busy host.
const slowest = 0.25

// hostSpeed returns the share of a processor that a program can get at this moment.
func hostSpeed() float64 {
	text, _ := os.ReadFile("/proc/loadavg") // Without it the host counts as idle.
	return speedOf(string(text), runtime.NumCPU())
}

func speedOf(loadavg string, processors int) float64 {
	var average float64
	var runnable int
	_, _ = fmt.Sscanf(loadavg, "%f %f %f %d/", &average, &average, &average, &runnable)
	// The reader of the file is one of the runnable threads.
	return max(float64(processors)/float64(max(runnable-1, processors)), slowest)
}
