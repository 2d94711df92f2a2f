package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"
)

// stepsView shows steps that run side by side: on a terminal as a line each that is redrawn, and
// otherwise as a line when a step begins, ends, or has waited a while for something new.
type stepsView struct {
	mu sync.Mutex
	screen
	running []*runningStep
	close   func()
}

type runningStep struct {
	title, waiting, printed string
	started, lastPrinted    time.Time
}

const (
	stepsRedraw = 200 * time.Millisecond
	// stepsQuiet is the least time between two plain lines about one step's wait.
	stepsQuiet = 5 * time.Second
)

func newStepsView(out io.Writer) *stepsView {
	v := &stepsView{screen: newScreen(out)}
	stop := every(stepsRedraw, v.tick)
	v.close = func() { stop(); v.clear() }
	return v
}

// Begin implements apply.Reporter.
func (v *stepsView) Begin(subject, name string) (waiting func(string), end func(error)) {
	step := &runningStep{title: subject + ": " + name, started: time.Now(), lastPrinted: time.Now()}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.running = append(v.running, step); v.size == nil {
		fmt.Fprintln(v.out, "...  "+step.title)
	}
	waiting = func(what string) {
		v.mu.Lock()
		defer v.mu.Unlock()
		step.waiting = oneLine(what)
	}
	end = func(err error) {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.running, step.waiting = slices.DeleteFunc(v.running, func(other *runningStep) bool { return other == step }), ""
		v.clear()
		fmt.Fprintln(v.out, step.line(map[bool]string{true: "ok  ", false: "FAIL"}[err == nil], time.Now()))
	}
	return waiting, end
}

// Note implements apply.Reporter.
func (v *stepsView) Note(subject, text string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.clear()
	fmt.Fprint(v.out, prefixed("     "+subject+": ", strings.Split(text, "\n")))
}

func (s *runningStep) line(mark string, now time.Time) string {
	line := fmt.Sprintf("%s %s (%s)", mark, s.title, now.Sub(s.started).Round(time.Second))
	if s.waiting != "" {
		line += ", waiting for " + s.waiting
	}
	return line
}

func (v *stepsView) tick(now time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	var lines []string
	for _, step := range v.running {
		lines = append(lines, step.line("... ", now))
		if v.size == nil && step.waiting != step.printed && now.Sub(step.lastPrinted) >= stepsQuiet {
			step.printed, step.lastPrinted = step.waiting, now
			fmt.Fprintln(v.out, lines[len(lines)-1])
		}
	}
	if v.size != nil {
		v.draw(lines)
	}
}
