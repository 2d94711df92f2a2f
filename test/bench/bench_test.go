//go:build e2e && long && linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func inEmptyCheckout(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("bin", 0o755))
}

func TestSummaryHasMediansAndTheirRatio(t *testing.T) {
	inEmptyCheckout(t)
	var saved, loaded results
	for system, runs := range map[string][]float64{tholeName: {12, 90, 10}, kubeadmName: {40, 20, 26, 22}} {
		for _, value := range runs {
			saved.add(system, figure{firstDNS, "s", value})
		}
	}
	saved.add(tholeName, figure{powerCut, "s", 7})
	saved.add(tholeName, figure{tenNodes, "s", 60})
	saved.add(tholeName, figure{mesh, "Mbit/s", 90})
	saved.add(tholeName, figure{stockMesh, "Mbit/s", 100})
	require.NoError(t, saved.save())

	summary, err := os.ReadFile(summaryFile)
	require.NoError(t, err)
	assert.JSONEq(t, `{
		"first_dns": {"thole": 12, "kubeadm": 24, "ratio": 0.5, "thole_range": [10, 90], "kubeadm_range": [20, 40], "unit": "s",
			"runs": {"thole": [12, 90, 10], "kubeadm": [40, 20, 26, 22]}},
		"mesh": {"thole": 90, "baseline": 100, "ratio": 0.9, "thole_range": [90, 90], "unit": "Mbit/s", "runs": {"thole": [90]}},
		"power_cut": {"thole": 7, "thole_range": [7, 7], "unit": "s", "runs": {"thole": [7]}}
	}`, string(summary))

	require.NoError(t, loaded.load())
	assert.Contains(t, loaded.tables(), "| `first_dns` | 12.0 s (10.0 to 90.0) | 24.0 s (20.0 to 40.0) | 0.50 | 3 and 4 |\n")
	assert.Contains(t, loaded.tables(), "| `ten_nodes` | 60.0 s |  |  | 1 |\n")
}

func TestFailedRunIsRecordedAndOnlyItsRestIsRepeated(t *testing.T) {
	inEmptyCheckout(t)
	b, tries := &bench{results: &results{}}, 0.0
	require.NoError(t, b.attempt(t.Context(), tholeName, []string{firstDNS, powerCut}, func(_ context.Context, s *session) error {
		tries++
		require.NoError(t, s.finish(firstDNS, figure{firstDNS, "s", tries}))
		if tries == 1 {
			return errors.New("no answer")
		}
		return s.finish(powerCut, figure{powerCut, "s", tries})
	}))
	require.ErrorContains(t, b.attempt(t.Context(), kubeadmName, []string{haReady}, func(context.Context, *session) error { return errors.New("broken") }), "broken")

	details, err := os.ReadFile(detailsFile)
	require.NoError(t, err)
	var saved results
	require.NoError(t, json.Unmarshal(details, &saved))
	assert.Equal(t, []float64{1}, saved.summary()[firstDNS].Runs[tholeName])
	assert.Equal(t, []float64{2}, saved.summary()[powerCut].Runs[tholeName])
	assert.Equal(t, []string{"thole: first_dns, power_cut: no answer", "kubeadm: ha_ready: broken", "kubeadm: ha_ready: broken"}, saved.Failures)
}
