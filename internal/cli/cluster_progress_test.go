//go:build linux

package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/pkg/localcluster"
)

func TestPlainProgressShowsOnlyLongWaits(t *testing.T) {
	var out strings.Builder
	v := &progressView{out: &out}
	v.show(localcluster.Event{Kind: localcluster.StepStarted, Step: "wait"})
	v.show(localcluster.Event{Kind: localcluster.StepWaiting, Detail: "brief"})
	v.tick(v.started.Add(time.Second))
	v.show(localcluster.Event{Kind: localcluster.StepWaiting, Detail: "two\nlines"})
	v.tick(v.started.Add(6 * time.Second))
	v.tick(v.started.Add(20 * time.Second))
	v.show(localcluster.Event{Kind: localcluster.StepFailed, Step: "wait", Elapsed: 21 * time.Second})

	assert.Equal(t, ""+
		"...  wait                           6.0s  two lines\n"+
		"FAIL wait                          21.0s\n", out.String())
}

func TestLiveProgressFitsTheTerminal(t *testing.T) {
	var out strings.Builder
	v := &progressView{out: &out, width: func() int { return 50 }}
	v.show(localcluster.Event{Kind: localcluster.StepStarted, Step: "wait"})
	v.show(localcluster.Event{Kind: localcluster.StepWaiting, Detail: strings.Repeat("é", 200)})
	v.tick(v.started.Add(time.Second))

	assert.Len(t, []rune(strings.TrimPrefix(out.String(), clearLine)), 49)
}

func TestShellQuote(t *testing.T) {
	assert.Equal(t, "/var/lib/thole-clusters/a", shellQuote("/var/lib/thole-clusters/a"))
	assert.Equal(t, `'/it'\''s $HOME'`, shellQuote("/it's $HOME"))
}
