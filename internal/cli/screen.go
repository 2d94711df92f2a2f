package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"
)

// screen is the last lines of a terminal, which can be drawn again.
type screen struct {
	out io.Writer
	// size is nil unless out is a terminal.
	size  func() (width, height int, err error)
	drawn int
}

func newScreen(out io.Writer) screen {
	s := screen{out: out}
	if f, ok := out.(*os.File); ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		s.size = func() (int, int, error) { return term.GetSize(int(f.Fd())) }
	}
	return s
}

// draw replaces what was drawn before. It cuts the text to the terminal: lines that wrap or scroll away cannot be redrawn.
func (s *screen) draw(lines []string) {
	width, height, err := s.size()
	if err != nil || width < 2 || height < 2 {
		width, height = 80, 24
	}
	s.clear()
	for _, line := range lines[:min(len(lines), height-1)] {
		runes := []rune(line)
		fmt.Fprintln(s.out, string(runes[:min(len(runes), width-1)]))
		s.drawn++
	}
}

func (s *screen) clear() {
	if s.drawn > 0 {
		fmt.Fprintf(s.out, "\x1b[%dA\r\x1b[J", s.drawn)
		s.drawn = 0
	}
}

// every calls tick again and again, until stop is called.
func every(period time.Duration, tick func(now time.Time)) (stop func()) {
	stopped := make(chan struct{})
	var ticking sync.WaitGroup
	ticking.Go(func() {
		for {
			select {
			case <-stopped:
				return
			case now := <-time.After(period):
				tick(now)
			}
		}
	})
	return func() { close(stopped); ticking.Wait() }
}

// oneLine collapses a text's line breaks and spaces.
func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }
