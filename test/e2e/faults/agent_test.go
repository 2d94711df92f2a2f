//go:build e2e && long

package faults

import (
	"testing"
	"time"

	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

func TestTenMinutesWithoutAnAgent(t *testing.T) {
	c := harness.Create(t, localcluster.Options{Name: "agentless", Workers: 1})
	c.ExpectWorkWithoutAgent(t, c.Nodes()[1], 10*time.Minute)
}
