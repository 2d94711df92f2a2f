//go:build linux

package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/tholepin/thole/pkg/localcluster"
)

const (
	redrawInterval = 100 * time.Millisecond
	// quietPeriod is the least time between two lines about a wait, so that short
	// waits do not fill a log.
	quietPeriod = 5 * time.Second
	clearLine   = "\r\x1b[K"
)

var spinnerFrames = []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")

// progressView shows steps: on a terminal as one line that is redrawn, and
// otherwise as plain lines.
type progressView struct {
	out io.Writer
	// width is nil unless out is a terminal.
	width func() int
	close func()

	mu               sync.Mutex
	step             string // Empty between steps.
	detail, printed  string
	started, lastOut time.Time
}

func newProgressView(out io.Writer) *progressView {
	v := &progressView{out: out}
	if f, ok := out.(*os.File); ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		v.width = func() int {
			if width, _, err := term.GetSize(int(f.Fd())); err == nil && width > 0 {
				return width
			}
			return 80
		}
	}
	v.close = every(redrawInterval, v.tick)
	return v
}

func (v *progressView) show(e localcluster.Event) {
	v.mu.Lock()
	defer v.mu.Unlock()

	switch e.Kind {
	case localcluster.StepStarted:
		v.step, v.detail, v.printed = e.Step, "", ""
		v.started, v.lastOut = time.Now(), time.Now()
	case localcluster.StepWaiting:
		v.detail = strings.Join(strings.Fields(e.Detail), " ")
	case localcluster.StepWarning:
		v.println("warning: " + e.Detail)
	case localcluster.StepDone:
		v.finish("✓", "ok  ", e)
	case localcluster.StepFailed:
		v.finish("✗", "FAIL", e)
	}
}

func (v *progressView) finish(symbol, word string, e localcluster.Event) {
	if v.width == nil {
		symbol = word
	}
	v.step = ""
	v.println(stepLine(symbol, e.Step, e.Elapsed, ""))
}

func (v *progressView) tick(now time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()

	elapsed := now.Sub(v.started).Abs()
	switch {
	case v.step == "":
	case v.width != nil:
		frame := spinnerFrames[int(elapsed/redrawInterval)%len(spinnerFrames)]
		// A line that wraps could not be redrawn.
		line := []rune(stepLine(string(frame), v.step, elapsed, v.detail))
		fmt.Fprint(v.out, clearLine, string(line[:min(len(line), v.width()-1)]))
	case v.detail != v.printed && now.Sub(v.lastOut) >= quietPeriod:
		v.printed, v.lastOut = v.detail, now
		v.println(stepLine("... ", v.step, elapsed, v.detail))
	}
}

func (v *progressView) println(line string) {
	if v.width != nil {
		line = clearLine + line
	}
	fmt.Fprintln(v.out, line)
}

func stepLine(mark, step string, elapsed time.Duration, detail string) string {
	return strings.TrimSpace(fmt.Sprintf("%s %-28s %6s  %s", mark, step, seconds(elapsed), detail))
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.1fs", d.Seconds()) }
