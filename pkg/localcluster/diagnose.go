//go:build linux

package localcluster

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/pkg/localcluster/internal/sandbox"
)

const (
	agentService = "machined"
	excerptLines = 15
	excerptWidth = 400
)

// report is what one node says about itself.
type report struct {
	node        string
	unreachable bool
	waits       []resources.Wait
}

// collectReports asks every node what it is waiting for.
func (w *waiter) collectReports(ctx context.Context, limit time.Duration) []report {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()

	reports := make([]report, len(w.cluster.Nodes))
	var group sync.WaitGroup
	for i, node := range w.cluster.Nodes {
		group.Go(func() {
			waits, err := w.api(node).Waits(ctx)
			reports[i] = report{node: node.Name, unreachable: err != nil, waits: waits}
		})
	}
	group.Wait()
	return reports
}

// rootCause is the first wait of the first node that has one. Control planes
// come first, and the other nodes depend on them.
func rootCause(reports []report) string {
	for _, r := range reports {
		if len(r.waits) > 0 {
			return r.node + ": " + r.waits[0].Reason
		}
	}
	return ""
}

// explain returns the root cause and the other failures as text, followed by excerpts
// of the first two logs that they refer to.
func explain(reports []report, excerpt func(node, path string) string) string {
	type log struct{ node, service string }
	var lines []string
	var logs []log
	for _, r := range reports {
		if r.unreachable {
			lines = append(lines, r.node+": its API does not answer")
			logs = append(logs, log{r.node, agentService})
		}
		for i, wait := range r.waits {
			if i == 0 || wait.Failing {
				lines = append(lines, r.node+": "+wait.Reason)
				if l := (log{r.node, cmp.Or(wait.Service, agentService)}); !slices.Contains(logs, l) {
					logs = append(logs, l)
				}
			}
		}
	}
	if len(lines) == 0 {
		// No agent is waiting for anything, so the problem is in a pod.
		return excerpt(reports[0].node, paths.ServiceLog("kubelet"))
	}

	var text strings.Builder
	text.WriteString("\n\nRoot cause: " + lines[0])
	for _, line := range lines[1:] {
		text.WriteString("\n      Also: " + line)
	}
	for _, l := range logs[:min(len(logs), 2)] {
		text.WriteString(excerpt(l.node, paths.ServiceLog(l.service)))
	}
	return text.String()
}

// checkAlive returns an error if a node has stopped or its agent keeps crashing, so that a wait ends early.
func (w *waiter) checkAlive() error {
	for _, node := range w.cluster.Nodes {
		switch {
		case !node.Init.Running():
			return fmt.Errorf("%s has stopped%s", node.Name, w.logExcerpt(node.Name, sandbox.ConsoleLog))
		case node.Init.Crashing():
			return fmt.Errorf("the agent of %s keeps exiting%s%s", node.Name,
				w.logExcerpt(node.Name, sandbox.ConsoleLog), w.logExcerpt(node.Name, paths.ServiceLog(agentService)))
		}
	}
	return nil
}

// logExcerpt returns the end of a node's log as a paragraph, or "" if there is none.
func (w *waiter) logExcerpt(node, path string) string {
	f, err := os.OpenInRoot(w.store.NodeDir(w.cluster.Name, node), filepath.Join(".", path))
	if err != nil {
		return ""
	}
	defer f.Close()
	_, _ = f.Seek(-256<<10, io.SeekEnd) // A shorter file is read whole.
	data, _ := io.ReadAll(f)
	lines := relevantLines(string(data))
	if len(lines) == 0 {
		return ""
	}
	return fmt.Sprintf("\n\n%s on %s:\n  %s", path, node, strings.Join(lines, "\n  "))
}

// relevantLines returns the last lines of a log or, if a Go program has crashed
// there, the first lines of its last report, which a stack trace would bury.
func relevantLines(log string) []string {
	if log = strings.TrimSpace(log); log == "" {
		return nil
	}
	lines := strings.Split(log, "\n")
	start := max(0, len(lines)-excerptLines)
	for i, line := range lines {
		if strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") {
			start = i
		}
	}
	lines = lines[start:min(len(lines), start+excerptLines)]
	for i, line := range lines {
		if len(line) > excerptWidth {
			lines[i] = strings.ToValidUTF8(line[:excerptWidth], "") + "..."
		}
	}
	return lines
}
