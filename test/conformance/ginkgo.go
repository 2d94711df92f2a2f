//go:build e2e && long && linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// ginkgo runs upstream's test program.
type ginkgo struct{ folder, focus string }

func (g ginkgo) program(name string) string {
	path, _ := filepath.Abs(filepath.Join(g.folder, "bin", name)) // It fails only without a working folder.
	return path
}

// spec is the part of Ginkgo's report of one test that is needed.
type spec struct {
	ContainerHierarchyTexts           []string
	LeafNodeType, LeafNodeText, State string
	Failure                           struct{ Message string }
}

func (s spec) name() string {
	return strings.Join(slices.DeleteFunc(append(slices.Clone(s.ContainerHierarchyTexts), s.LeafNodeText), func(text string) bool { return text == "" }), " ")
}

func readSpecs(file string) ([]spec, error) {
	var reports []struct{ SpecReports []spec }
	text, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(text, &reports)
	}
	if err != nil || len(reports) != 1 {
		return nil, errors.Join(fmt.Errorf("read Ginkgo's report %s", file), err)
	}
	return slices.DeleteFunc(reports[0].SpecReports, func(s spec) bool { return s.LeafNodeType != "It" }), nil
}

// list returns the names of the suite's tests.
func (g ginkgo) list(ctx context.Context) (names []string, err error) {
	report := filepath.Join(workDir, "list.json")
	defer os.Remove(report)
	cmd := exec.CommandContext(ctx, g.program("e2e.test"), "--ginkgo.dry-run", "--ginkgo.focus="+g.focus, "--ginkgo.json-report="+report, "--provider=skeleton")
	cmd.Env = append(os.Environ(), "KUBECONFIG=")
	if output, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("list the tests: %w: %s", err, output[max(len(output)-2000, 0):])
	}
	specs, err := readSpecs(report)
	for _, s := range specs {
		if s.State == "passed" {
			names = append(names, s.name())
		}
	}
	return slices.Sorted(slices.Values(names)), err
}

// run runs all but the skipped tests. Ginkgo runs those that must be alone after the others.
func (g ginkgo) run(ctx context.Context, kubeconfig string, procs int, skipped []string, record func(string, result)) error {
	base, _ := filepath.Abs(filepath.Join(workDir, time.Now().Format("20060102-150405")))
	kubectl, _ := filepath.Abs("bin/kubectl")
	output, err := os.Create(base + ".log")
	if err != nil {
		return err
	}
	defer output.Close()
	log.Printf("the tests' output is in %s", output.Name())

	args := []string{fmt.Sprint("--procs=", procs), "--focus=" + g.focus, "--timeout=6h", "--no-color", "--silence-skips", "--json-report=" + base + ".json"}
	for _, name := range skipped {
		args = append(args, "--skip=^Kubernetes e2e suite "+regexp.QuoteMeta(name)+"$")
	}
	// Without the number of nodes, some tests skip themselves.
	cmd := exec.CommandContext(ctx, g.program("ginkgo"), append(args, g.program("e2e.test"), "--", "--provider=skeleton", fmt.Sprint("--num-nodes=", workers),
		"--kubeconfig="+kubeconfig, "--kubectl-path="+kubectl, "--disable-log-dump")...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = output, output, &syscall.SysProcAttr{Setpgid: true}
	// Ginkgo writes its report only at the end, also after an interrupt.
	cmd.Cancel, cmd.WaitDelay = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGINT) }, 3*time.Minute
	runErr := cmd.Run()

	specs, err := readSpecs(base + ".json")
	for _, s := range specs {
		switch {
		case s.State == "passed":
			record(s.name(), result{State: passed})
		case ctx.Err() != nil:
			// It was cut off, or not reached.
		case s.State != "skipped" && s.State != "pending":
			record(s.name(), result{State: failed, Reason: s.Failure.Message})
		case s.Failure.Message != "":
			record(s.name(), result{State: notRun, Reason: "it skipped itself: " + s.Failure.Message})
		}
	}
	switch {
	case err != nil:
		return errors.Join(runErr, err)
	case ctx.Err() != nil:
		return errors.New("interrupted; run it again to go on")
	default:
		return nil
	}
}
