//go:build e2e && long && linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/tholepin/thole/internal/host/files"
)

const (
	// summaryFile has the compared scenarios, and detailsFile every run of every figure.
	summaryFile = "bin/bench.json"
	detailsFile = "bin/bench-details.json"
)

// results are all figures, in the order in which they were first measured.
type results struct {
	Series   []*series `json:"series"`
	Failures []string  `json:"failures"`
}

// series is one figure's runs, by system.
type series struct {
	Name string               `json:"name"`
	Unit string               `json:"unit"`
	Runs map[string][]float64 `json:"runs"`
}

func (r *results) add(system string, f figure) {
	i := slices.IndexFunc(r.Series, func(s *series) bool { return s.Name == f.name })
	if i < 0 {
		i, r.Series = len(r.Series), append(r.Series, &series{Name: f.name, Unit: f.unit, Runs: map[string][]float64{}})
	}
	r.Series[i].Runs[system] = append(r.Series[i].Runs[system], f.value)
}

// baselines names, for the scenarios that are not compared with kubeadm, the figure that they are compared with.
var baselines = map[string]string{mesh: stockMesh, podToPod: nodeToNode, plainRoutes: nodeToNodeAgain, manifests: kubectlApply}

// comparison is an entry of summaryFile. A system that has not run is left out, and with it the ratio.
type comparison struct {
	Baseline     float64              `json:"baseline,omitempty"`
	Thole        float64              `json:"thole,omitempty"`
	Kubeadm      float64              `json:"kubeadm,omitempty"`
	Ratio        float64              `json:"ratio,omitempty"`
	TholeRange   []float64            `json:"thole_range,omitempty"`
	KubeadmRange []float64            `json:"kubeadm_range,omitempty"`
	Unit         string               `json:"unit"`
	Runs         map[string][]float64 `json:"runs"`
}

func (s *series) compare() comparison {
	c := comparison{Unit: s.Unit, Runs: s.Runs}
	c.Thole, c.TholeRange = summarize(s.Runs[tholeName])
	c.Kubeadm, c.KubeadmRange = summarize(s.Runs[kubeadmName])
	if c.Kubeadm > 0 {
		c.Ratio = c.Thole / c.Kubeadm
	}
	return c
}

// summarize returns the median, and the least and greatest value.
func summarize(runs []float64) (median float64, span []float64) {
	n := len(runs)
	if n == 0 {
		return 0, nil
	}
	sorted := slices.Sorted(slices.Values(runs))
	return (sorted[(n-1)/2] + sorted[n/2]) / 2, []float64{sorted[0], sorted[n-1]}
}

func (r *results) summary() map[string]comparison {
	summary := map[string]comparison{}
	for _, s := range r.Series {
		if slices.Contains(compared, s.Name) {
			summary[s.Name] = s.compare()
		} else if i := slices.IndexFunc(r.Series, func(other *series) bool { return other.Name == baselines[s.Name] }); i >= 0 {
			c := s.compare()
			c.Baseline, _ = summarize(r.Series[i].Runs[tholeName])
			c.Ratio = c.Thole / c.Baseline
			summary[s.Name] = c
		}
	}
	return summary
}

func (r *results) save() error {
	summary, summaryErr := json.MarshalIndent(r.summary(), "", "  ")
	details, detailsErr := json.MarshalIndent(r, "", "  ")
	if err := errors.Join(summaryErr, detailsErr); err != nil {
		return fmt.Errorf("encode the results: %w", err)
	}
	readable := files.Access{Mode: 0o644}
	return errors.Join(files.Write(summaryFile, append(summary, '\n'), readable), files.Write(detailsFile, append(details, '\n'), readable))
}

func (r *results) load() error {
	text, err := os.ReadFile(detailsFile)
	if err == nil {
		err = json.Unmarshal(text, r)
	}
	if err != nil {
		return fmt.Errorf("read the earlier runs: %w", err)
	}
	return nil
}

// tables returns the results as Markdown.
func (r *results) tables() string {
	var headline, memories, times, rest []string
	for _, s := range r.Series {
		switch {
		case slices.Contains(compared, s.Name):
			headline = append(headline, s.row(s.Name))
		case strings.HasPrefix(s.Name, memoryPrefix):
			memories = append(memories, s.row(s.Name[len(memoryPrefix):]))
		case strings.HasPrefix(s.Name, cpuPrefix):
			times = append(times, s.row(s.Name[len(cpuPrefix):]))
		default:
			rest = append(rest, s.row(s.Name))
		}
	}
	slices.Sort(memories)
	slices.Sort(times)
	text := table("Scenario", headline) + table("PSS of", memories) + table("`ha_cpu` of", times) + table("Figure", rest)
	summary := r.summary()
	for _, name := range slices.Sorted(maps.Keys(baselines)) {
		if c, measured := summary[name]; measured {
			text += fmt.Sprintf("\n`%s` is %.2f of `%s`.\n", name, c.Ratio, baselines[name])
		}
	}
	for _, failure := range r.Failures {
		text += "\nA run failed: " + failure + "\n"
	}
	return text
}

func table(title string, rows []string) string {
	if len(rows) == 0 {
		return ""
	}
	return "\n| " + title + " | Thole: median (range) | kubeadm: median (range) | Ratio | Runs |\n|---|---|---|---|---|\n" + strings.Join(rows, "")
}

func (s *series) row(name string) string {
	cell := func(median float64, span []float64) string {
		switch {
		case span == nil:
			return ""
		case span[0] == span[1]:
			return number(median) + " " + s.Unit
		}
		return fmt.Sprintf("%s %s (%s to %s)", number(median), s.Unit, number(span[0]), number(span[1]))
	}
	c, ratio := s.compare(), ""
	if c.Ratio > 0 {
		ratio = fmt.Sprintf("%.2f", c.Ratio)
	}
	var runs []string
	for _, system := range []string{tholeName, kubeadmName} {
		if n := len(s.Runs[system]); n > 0 {
			runs = append(runs, fmt.Sprint(n))
		}
	}
	return fmt.Sprintf("| `%s` | %s | %s | %s | %s |\n", name, cell(c.Thole, c.TholeRange), cell(c.Kubeadm, c.KubeadmRange), ratio, strings.Join(runs, " and "))
}

// number keeps about three digits.
func number(value float64) string {
	switch {
	case value >= 100:
		return fmt.Sprintf("%.0f", value)
	case value >= 10:
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.2f", value)
}
