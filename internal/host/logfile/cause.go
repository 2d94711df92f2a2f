package logfile

import (
	"bufio"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
)

const (
	// causeLines is how many of a log's last lines are searched: more than the usage text
	// that a program prints after a bad flag.
	causeLines = 600
	// maxReadBytes is how much of a log's end is read: more than the goroutine dump of a
	// kubelet or an API server.
	maxReadBytes = 8 << 20
	causeLength  = 2000
)

var (
	// fatalLine matches the line with which Go programs, klog and zap report a fatal error.
	fatalLine = regexp.MustCompile(`^(Error: |panic: |fatal error: |containerd: |F\d{4} |flag provided but not defined|invalid value )|"command failed"|"level":"(fatal|panic)"|level=fatal`)
	// errorLine matches the line with which klog, zap and logrus report an error that is
	// not fatal.
	errorLine = regexp.MustCompile(`^E\d{4} |"(err|error)":|level=error`)
	// errorEnd matches what follows an error of several lines: usage text, or the next entry of the log.
	errorEnd  = regexp.MustCompile(`^(\s*$|[Uu]sage|[IWEF]\d{4} |\{|time=|goroutine )`)
	stackHead = regexp.MustCompile(`(^| )goroutine \d+ .*\]:$`)
	// containerPrefix is what the container runtime puts before each line.
	containerPrefix = regexp.MustCompile(`^\S+ std(out|err) [FP] `)
)

// Size returns the offset at which the next line of a log will be.
func Size(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// Cause returns the log entry, from offset on, that best explains why a program ended:
// its last fatal error, or else its last line.
func Cause(path string, offset int64) string { return CauseIn(linesFrom(path, offset)) }

// LastError returns the last error that a program has logged from an offset on, or "".
func LastError(path string, offset int64) string {
	lines := withoutPrefix(linesFrom(path, offset))
	for i, line := range slices.Backward(lines) {
		if errorLine.MatchString(line) || fatalLine.MatchString(line) {
			return entry(lines[i:])
		}
	}
	return ""
}

// CauseIn is Cause for the lines of a program's output.
func CauseIn(lines []string) string {
	if len(lines) == 0 {
		return "its log is empty"
	}
	if last := lines[max(len(lines)-causeLines, 0):]; !slices.ContainsFunc(last, stackHead.MatchString) {
		lines = last
	}
	lines = withoutPrefix(lines)
	for i, line := range slices.Backward(lines) {
		if fatalLine.MatchString(line) {
			return entry(lines[i:])
		}
	}
	return entry(lines[len(lines)-1:])
}

// entry returns the log entry that the lines begin with, as one line. klog puts a value of
// several lines between "<" and ">", and cobra prints an error as it is.
func entry(lines []string) string {
	end := 1
	switch first := lines[0]; {
	case strings.HasSuffix(first, "=<"):
		for end < len(lines) && strings.HasPrefix(lines[end], "\t") {
			end++
		}
		end = min(end+1, len(lines))
	case strings.HasPrefix(first, "Error: "):
		for end < len(lines) && !errorEnd.MatchString(lines[end]) {
			end++
		}
	}
	text := strings.Join(strings.Fields(strings.Join(lines[:end], " ")), " ")
	return strings.ToValidUTF8(text[:min(len(text), causeLength)], "")
}

func withoutPrefix(lines []string) []string {
	bare := make([]string, len(lines))
	for i, line := range lines {
		bare[i] = containerPrefix.ReplaceAllString(line, "")
	}
	return bare
}

// linesFrom returns nothing for a log that cannot be read.
func linesFrom(path string, offset int64) []string {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	size := Size(path)
	if offset > size {
		// The log has been trimmed since the offset was taken.
		offset = 0
	}
	offset = max(offset, size-maxReadBytes)

	var lines []string
	scanner := bufio.NewScanner(io.NewSectionReader(file, offset, size-offset))
	scanner.Buffer(nil, maxReadBytes)
	for scanner.Scan() {
		lines = append(lines, scanner.Text())
	}
	return lines
}
