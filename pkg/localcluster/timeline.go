//go:build linux

package localcluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"
)

// Moment is a step in the start of a node. Its text is for people, and may change.
type Moment struct {
	Time time.Time
	Node string
	Step string
}

// Timeline returns the steps that each running node has taken since its agent
// started, oldest first. With an error it still has those of the nodes that answered.
func (c *Cluster) Timeline(ctx context.Context) ([]Moment, error) {
	rec, err := c.store.Load(c.Name())
	if err != nil {
		return nil, fmt.Errorf("read the timeline of cluster %q: %w", c.Name(), err)
	}
	w := &waiter{cluster: rec}
	w.talosconfig, _ = os.ReadFile(c.Talosconfig()) // Nodes in maintenance mode need none.

	var all []Moment
	for _, node := range rec.Nodes {
		if !node.Init.Running() {
			continue
		}
		moments, nodeErr := w.api(node).Moments(ctx)
		if nodeErr != nil {
			err = errors.Join(err, fmt.Errorf("read the timeline of %s: %w", node.Name, nodeErr))
		}
		for _, moment := range moments {
			all = append(all, Moment{Time: moment.Time, Node: node.Name, Step: moment.Step})
		}
	}
	slices.SortStableFunc(all, func(a, b Moment) int { return a.Time.Compare(b.Time) })
	return all, err
}
