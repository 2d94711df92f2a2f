// Package rollout takes a running component to a new spec, and back again if
// that spec turns out to be bad.
//
// A new spec is first put to the new program, while the old one keeps running.
// It then runs on trial, and is rejected only on evidence against itself: never
// because an image is slow or something that it needs is down. The record is on
// disk, so a restart of the agent neither forgets a rejection nor repeats a trial.
// Keys and certificates are no part of a spec here, and are never taken back.
package rollout

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// probation is how long a spec must stay healthy to become the one to go back to.
// Some programs answer their health check first, and read their settings later.
const probation = 30 * time.Second

// Version is one spec of a component.
type Version[T any] struct {
	// ID differs between specs that would run differently.
	ID   string `json:"id"`
	Spec T      `json:"spec"`
	// Lineage differs between specs of which one cannot stand in for the other.
	Lineage string `json:"lineage,omitempty"`
	// Minor is the program's minor version. Once one has served, it may have
	// written what an older one cannot read.
	Minor string `json:"minor,omitempty"`
	// Settings are what a person would call the parts of the spec, by name.
	Settings map[string]string `json:"settings,omitempty"`
}

// Evidence is what can be seen of a spec that is on trial.
type Evidence struct {
	Healthy bool
	// Fault is set only if the spec itself is to blame.
	Fault string
}

// rejection holds until the spec, or something that it may depend on, changes.
type rejection struct {
	ID      string `json:"id"`
	Context string `json:"context"`
	Cause   string `json:"cause"`
	// Ran is false if the program refused the spec before anything was stopped.
	Ran bool `json:"ran"`
}

// record is the state of one component.
type record[T any] struct {
	Good      *Version[T] `json:"good,omitempty"`
	Trial     *Version[T] `json:"trial,omitempty"`
	Rejection *rejection  `json:"rejection,omitempty"`
}

// want forgets what no longer bears on the wanted spec. trialHealthy says whether
// a spec that is on trial was healthy when last seen.
func (r record[T]) want(wanted Version[T], context string, trialHealthy bool) record[T] {
	if r.Trial != nil && r.Trial.ID != wanted.ID {
		if trialHealthy {
			r.Good = r.Trial
		}
		r.Trial = nil
	}
	if r.Good != nil && r.Good.Lineage != wanted.Lineage {
		r.Good = nil
	}
	if r.Rejection != nil && (r.Rejection.ID != wanted.ID || r.Rejection.Context != context || r.Good == nil) {
		r.Rejection = nil
	}
	return r
}

// judge ends a trial, if the evidence is enough.
func (r record[T]) judge(evidence Evidence, healthyFor time.Duration, context string) record[T] {
	switch {
	case evidence.Fault != "" && r.Good != nil:
		r.Trial, r.Rejection = nil, &rejection{ID: r.Trial.ID, Context: context, Cause: evidence.Fault, Ran: true}
	case evidence.Healthy && (r.Good == nil || r.Good.Minor != r.Trial.Minor || healthyFor >= probation):
		r.Good, r.Trial = r.Trial, nil
	}
	return r
}

// changes names the settings that differ. It gives no values, as they may be secret.
func changes(before, after map[string]string) string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	names = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool {
		old, was := before[name]
		now, is := after[name]
		return old == now && was == is
	})
	if len(names) == 0 {
		return "its configuration"
	}
	return strings.Join(names, ", ")
}

// Flags returns a command line as Settings.
func Flags(args []string) map[string]string {
	settings := map[string]string{}
	for _, arg := range args {
		name, value, _ := strings.Cut(arg, "=")
		settings[name] += value + "\n"
	}
	return settings
}
