package change

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/resources"
)

// Checks runs the checks of a trial for something other than a change of the config: a new release of Thole.
type Checks struct {
	mu      sync.Mutex
	checker checker
}

// NewChecks takes a view of the whole state.
func NewChecks(view resources.Reader, containers *cri.Client) *Checks {
	return &Checks{checker: checker{view: view, containers: containers, agentStart: time.Now()}}
}

// Passing returns the IDs of the checks that pass. cordoned leaves out those that a drain would fail.
func (c *Checks) Passing(ctx context.Context, cordoned bool) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	node := resources.Node(c.checker.view)
	if node == nil {
		return nil
	}
	ids, _ := c.checker.baseline(ctx, *node, false)
	for _, one := range c.checker.list(*node) {
		if cordoned && one.needsUncordoned {
			ids = slices.DeleteFunc(ids, func(id string) bool { return id == one.id() })
		}
	}
	return ids
}

// FirstFault runs some checks, and describes the first that fails. It returns "" if all pass.
func (c *Checks) FirstFault(ctx context.Context, ids []string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	node := resources.Node(c.checker.view)
	if node == nil {
		return "the node has no config"
	}
	if _, failure := c.checker.firstFailure(ctx, c.checker.required(*node, ids), true); failure != nil {
		return fmt.Sprintf("the check %q fails: %s", failure.Check, failure.Cause)
	}
	// The results of the slow checks stay, so that their pods are started only once.
	c.checker.canary.remove(ctx)
	return ""
}
