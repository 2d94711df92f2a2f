//go:build e2e && long && linux

package main

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"maps"
	"os"
	"slices"

	"github.com/tholepin/thole/internal/host/files"
)

const (
	passed = "passed"
	failed = "failed"
	notRun = "not run"
)

type result struct{ State, Reason string }

// results are those of one suite, and are saved after each change.
type results struct {
	// Build is the digest of the program that they are of.
	Build  string
	ByName map[string]result

	file  string
	names []string
}

// openResults returns the results that a new run starts from.
func openResults(file string, names []string, o options) (*results, error) {
	program, err := os.ReadFile(tholeBinary)
	if err != nil {
		return nil, err
	}
	r := &results{ByName: map[string]result{}, file: file, names: names}
	text, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(text, r)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the results so far: %w; delete %s", err, file)
	}

	build, finished := fmt.Sprintf("%x", sha256.Sum256(program)), len(r.ByName) >= len(names)
	if o.again || r.Build != build && !o.anyBuild || finished && !o.failed {
		clear(r.ByName)
	}
	if o.failed {
		maps.DeleteFunc(r.ByName, func(_ string, one result) bool { return one.State != passed })
	}
	r.Build = build
	return r, nil
}

func (r *results) has(name string) bool { return r.ByName[name].State != "" }

func (r *results) record(name string, one result) {
	if _, known := slices.BinarySearch(r.names, name); !known || r.ByName[name] == one {
		return
	}
	if one.State != passed {
		log.Printf("%s: %s", one.State, name)
	}
	r.ByName[name] = one
	if err := writeJSON(r.file, r); err != nil {
		log.Print(err)
	}
}

// writeReport returns an error too if a test has failed, or the run did not reach it.
func (r *results) writeReport(file string, names []string) error {
	report := struct {
		Total  int               `json:"total"`
		Passed int               `json:"passed"`
		Failed []string          `json:"failed"`
		NotRun map[string]string `json:"not_run"`
	}{Total: len(names), Failed: []string{}, NotRun: map[string]string{}}
	for _, name := range names {
		switch one := r.ByName[name]; one.State {
		case passed:
			report.Passed++
		case failed:
			report.Failed = append(report.Failed, name)
		default:
			report.NotRun[name] = cmp.Or(one.Reason, "the run has not reached it")
		}
	}
	err := writeJSON(file, report)
	summary := fmt.Sprintf("of %d tests, %d passed, %d failed and %d were not run; see %s", report.Total, report.Passed, len(report.Failed), len(report.NotRun), file)
	if len(report.Failed) > 0 || len(r.ByName) < len(names) {
		return errors.Join(err, errors.New(summary))
	}
	log.Print(summary)
	return err
}

func writeJSON[T any](file string, value T) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return files.Write(file, append(text, '\n'), files.Access{Mode: 0o644})
}
