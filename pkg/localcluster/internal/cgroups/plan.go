//go:build linux

// Package cgroups gives a node a cgroup of its own in every hierarchy.
//
// It never writes to a cgroup that it did not make, and moves no process but
// the node's. Where the node goes is decided by Place, from facts alone.
package cgroups

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// ParentVariable names the environment variable that overrides where nodes go
// on a host with only cgroup v2.
const ParentVariable = "THOLE_CGROUP_PARENT"

// Leaf is the cgroup of a node's own processes in the v2 tree, where a cgroup that
// enables controllers for its children cannot contain processes.
const Leaf = "init"

// required are the v2 controllers without which the kubelet does not start.
var required = []string{"cpu", "cpuset", "memory", "pids"}

// Hierarchy is a mounted cgroup tree, and a folder in it.
type Hierarchy struct {
	Mount string `json:"mount"`
	Dir   string `json:"dir"`
	V2    bool   `json:"v2,omitempty"`
}

// Facts describe the host.
type Facts struct {
	// Parents has, for each hierarchy, the caller's cgroup or the chosen parent.
	Parents []Hierarchy
	// Chosen is set if the user named the parent.
	Chosen bool
	// SubtreeControl is the cgroup.subtree_control of the v2 parent.
	SubtreeControl []string
	Systemd        bool
}

// Plan says where a node's cgroups are.
type Plan struct {
	Groups []Hierarchy `json:"groups"`
	// Scope, if set, is the systemd unit that makes the one group.
	Scope string `json:"scope,omitempty"`
}

// Place decides where the cgroups called name go.
func Place(f Facts, name string) (Plan, error) {
	if len(f.Parents) == 0 {
		return Plan{}, errors.New("place the node: no cgroup file system is mounted under " + Root)
	}
	if first := f.Parents[0]; len(f.Parents) == 1 && first.V2 {
		if f.Systemd && !f.Chosen {
			// systemd owns the tree, and would disable the controllers of a cgroup that it did not create.
			scope := name + ".scope"
			first.Dir = path.Join(first.Mount, slice, scope)
			return Plan{Groups: []Hierarchy{first}, Scope: scope}, nil
		}
		if lacking := missing(f.SubtreeControl); lacking != "" {
			return Plan{}, fmt.Errorf("place the node: cgroup %s does not give its children the controllers %s, "+
				"and one that contains processes cannot; set %s to the folder of a cgroup whose cgroup.subtree_control lists them",
				first.Dir, lacking, ParentVariable)
		}
	}
	var plan Plan
	for _, h := range f.Parents {
		h.Dir = path.Join(h.Dir, name)
		plan.Groups = append(plan.Groups, h)
	}
	return plan, nil
}

// missing names the required controllers that are not in have.
func missing(have []string) string {
	lacking := slices.DeleteFunc(slices.Clone(required), func(c string) bool { return slices.Contains(have, c) })
	return strings.Join(lacking, ", ")
}

// processDir returns the cgroup for the node's own processes.
func (h Hierarchy) processDir() string {
	if h.V2 {
		return path.Join(h.Dir, Leaf)
	}
	return h.Dir
}
