//go:build linux

package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/pkg/localcluster"
)

func TestDrawTimeline(t *testing.T) {
	start := time.Now()
	at := func(seconds time.Duration) time.Time { return start.Add(seconds * time.Second) }
	var out strings.Builder
	drawTimeline(&out, []localcluster.Node{{Name: "one"}, {Name: "two"}, {Name: "up-already"}}, []localcluster.Moment{
		{Time: at(-60), Node: "up-already", Step: "agent started"},
		{Time: at(2), Node: "one", Step: "agent started"},
		{Time: at(3), Node: "two", Step: "agent started"},
		{Time: at(6), Node: "one", Step: "Node Ready"},
	}, start, at(timelineWidth))
	assert.Equal(t, `
one
    2.0s  agent started  ==|
    6.0s  Node Ready       ====|

two
    3.0s  agent started  ===|
`, out.String())
}
