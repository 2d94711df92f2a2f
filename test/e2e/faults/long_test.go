//go:build e2e && long

package faults

import (
	"cmp"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/test/e2e/harness"
)

func TestLongRun(t *testing.T) {
	count, err := strconv.Atoi(cmp.Or(os.Getenv("THOLE_FAULTS"), "100"))
	require.NoError(t, err, "THOLE_FAULTS")
	require.Positive(t, count, "THOLE_FAULTS")
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("THOLE_FAULT_SEED"), "1"), 10, 64)
	require.NoError(t, err, "THOLE_FAULT_SEED")
	Run(t, harness.Create(t, Options("faults")), seed, count)
}
