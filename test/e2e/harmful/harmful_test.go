//go:build e2e && long

package harmful

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

var seed = flag.Uint64("seed", 1, "chooses the changes, their values and their order")

func TestNoChangeBreaksTheCluster(t *testing.T) {
	c := harness.Create(t, localcluster.Options{Name: "harmful", Workers: 1})
	changes := Generate(t, c, *seed)
	require.GreaterOrEqual(t, len(changes), 100)
	Try(t, c, changes)
}
