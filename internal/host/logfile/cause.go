package logfile

import (
	"regexp"
	"slices"
	"strings"
)

const (
	// causeLines reaches past the usage text that a program prints after a bad flag.
	causeLines = 600
	// dumpLines reaches past the stacks of all goroutines of a kubelet or an API server.
	dumpLines   = 50_000
	causeLength = 500
)

// fatalLine matches how Go programs, klog and zap announce their end.
var fatalLine = regexp.MustCompile(`^(Error: |panic: |fatal error: |F\d{4} |flag provided but not defined|invalid value )|"command failed"|"level":"(fatal|panic)"|level=fatal`)

var stackHead = regexp.MustCompile(`(^| )goroutine \d+ .*\]:$`)

// Cause returns the line of a log that best says why its program ended.
func Cause(path string) string {
	lines := LastLines(path, causeLines)
	if slices.ContainsFunc(lines, stackHead.MatchString) {
		lines = LastLines(path, dumpLines)
	}
	return CauseIn(lines)
}

// CauseIn is Cause for the lines of a program's output.
func CauseIn(lines []string) string {
	if len(lines) == 0 {
		return "its log is empty"
	}
	best := lines[len(lines)-1]
	for _, line := range slices.Backward(lines) {
		if fatalLine.MatchString(containerPrefix.ReplaceAllString(line, "")) {
			best = line
			break
		}
	}
	best = strings.TrimSpace(containerPrefix.ReplaceAllString(best, ""))
	return strings.ToValidUTF8(best[:min(len(best), causeLength)], "")
}

// containerPrefix is what the container runtime puts before each line.
var containerPrefix = regexp.MustCompile(`^\S+ std(out|err) [FP] `)
