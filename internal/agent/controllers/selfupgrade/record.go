// Package selfupgrade replaces Thole on a node with the release in an image, and brings the
// earlier release back if the new one does not work.
//
// The installed program, which a package manager may own, is never changed. Other releases are
// unpacked in Thole's own folder, and at each start the installed program reads a record and
// executes the release that it names.
//
// A new release is on trial until its agent has recorded that the node works as before. Ending a
// trial otherwise needs none of its code: the installed program returns to the earlier release if
// it finds a trial that has already begun, and a watchdog kills an agent that takes too long.
package selfupgrade

import (
	"cmp"
	"fmt"
	"maps"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/resources"
)

// installedID names the installed program among the releases.
const installedID = resources.InstalledRelease

// recordEntry is in a store of its own, because a newer release may raise the format of the node's store.
const recordEntry store.Mirrored[record] = "releases"

// record says which release runs. The installed program reads and writes it however old it is, so
// no field can be added that it would have to keep.
type record struct {
	// Releases are by ID, which is the name of the release's folder.
	Releases map[string]releaseInfo `json:"releases"`
	Current  string                 `json:"current"`
	// Previous is what a rollback goes to, if there is anything.
	Previous string `json:"previous,omitempty"`
	// Trial is of the release that replaces Current if it passes.
	Trial   *trial   `json:"trial,omitempty"`
	Failure *failure `json:"failure,omitempty"`
}

type releaseInfo struct {
	Version string `json:"version"`
	// StateFormat is the newest format of the node's store that the release reads.
	StateFormat int `json:"stateFormat"`
}

type trial struct {
	Release string `json:"release"`
	// Actor is the ID by which the client that asked finds its events.
	Actor string `json:"actor"`
	// Checks are the node's checks that passed before, and so must pass again.
	Checks []string `json:"checks,omitempty"`
	// Begun is set as the release is executed. Until then it waits for the agent's next start.
	Begun bool `json:"begun,omitempty"`
	// Watchdog is a process ID.
	Watchdog int `json:"watchdog,omitempty"`
	// Fault is the check that the new agent last saw fail.
	Fault string `json:"fault,omitempty"`
}

type failure struct {
	Actor   string `json:"actor"`
	Message string `json:"message"`
	// Reported is set once an agent has sent it as an event.
	Reported bool `json:"reported,omitempty"`
}

func newRecord(installed releaseInfo) record {
	return record{Releases: map[string]releaseInfo{installedID: installed}, Current: installedID}
}

// Validate fails for a record that names a release which it does not have, or a folder elsewhere.
func (r *record) Validate() error {
	ids := []string{installedID, r.Current, cmp.Or(r.Previous, installedID)}
	if r.Trial != nil {
		ids = append(ids, r.Trial.Release)
	}
	for _, id := range ids {
		if _, found := r.Releases[id]; !found || strings.ContainsAny(id, "./") {
			return fmt.Errorf("it has no release %q", id)
		}
	}
	return nil
}

// atStart returns the record with which the agent starts.
func (r record) atStart(installed releaseInfo) record {
	if r.Releases[installedID] != installed {
		r = r.withInstalled(installed)
	}
	switch {
	case r.Trial == nil:
	case r.Trial.Begun:
		r = r.failed(fmt.Sprintf("its agent ended, or took longer than %s; %s", TrialLimit, cmp.Or(r.Trial.Fault, "its output, as in 'journalctl -u thole', says why")))
	default:
		begun := *r.Trial
		begun.Begun, r.Trial = true, &begun
	}
	return r
}

// withInstalled takes in that another program has been installed. That program then runs, unless
// it is older than the current release: an automatic update of the package must not undo an upgrade.
func (r record) withInstalled(installed releaseInfo) record {
	r.Releases = maps.Clone(r.Releases)
	r.Releases[installedID] = installed
	if r.Current != installedID && r.Releases[r.Current].newerThan(installed) {
		return r
	}
	if r.Current != installedID {
		r.Previous = r.Current
	}
	r.Current, r.Trial, r.Failure = installedID, nil, nil
	return r.trimmed()
}

func (i releaseInfo) newerThan(other releaseInfo) bool {
	own, ownErr := version.ParseSemantic(i.Version)
	others, othersErr := version.ParseSemantic(other.Version)
	return i.StateFormat > other.StateFormat || ownErr == nil && othersErr == nil && own.GreaterThan(others)
}

// toRun returns the ID of the release that is to run.
func (r record) toRun() string {
	if r.Trial != nil && r.Trial.Begun {
		return r.Trial.Release
	}
	return r.Current
}

// trying returns the record with a trial that has not begun.
func (r record) trying(info releaseInfo, next trial) record {
	r.Releases = maps.Clone(r.Releases)
	r.Releases[next.Release], r.Trial, r.Failure = info, &next, nil
	return r.trimmed()
}

func (r record) passed() record {
	r.Previous, r.Current, r.Trial = r.Current, r.Trial.Release, nil
	return r.trimmed()
}

func (r record) failed(cause string) record {
	r.Failure = &failure{Actor: r.Trial.Actor, Message: fmt.Sprintf("Thole %s did not pass its trial, and %s has returned: %s",
		r.Releases[r.Trial.Release].Version, r.Releases[r.Current].Version, cause)}
	r.Trial = nil
	return r.trimmed()
}

// cannotRun returns the record after the release that was to run could not be executed.
func (r record) cannotRun(cause error) record {
	if r.Trial != nil {
		return r.failed(cause.Error())
	}
	r.Failure = &failure{Message: fmt.Sprintf("the installed Thole %s runs in place of %s: %v", r.Releases[installedID].Version, r.Releases[r.Current].Version, cause)}
	r.Current, r.Previous = installedID, ""
	return r.trimmed()
}

// trimmed drops the releases that nothing names.
func (r record) trimmed() record {
	r.Releases = maps.Clone(r.Releases)
	maps.DeleteFunc(r.Releases, func(id string, _ releaseInfo) bool {
		return id != installedID && id != r.Current && id != r.Previous && (r.Trial == nil || id != r.Trial.Release)
	})
	return r
}

func (r record) status() resources.ReleaseStatus {
	status := resources.ReleaseStatus{
		ID: r.toRun(), Running: r.Releases[r.toRun()].Version, Installed: r.Releases[installedID].Version, Previous: r.Releases[r.Previous].Version,
	}
	if r.Trial != nil {
		status.Next, status.OnTrial, status.Fault = r.Releases[r.Trial.Release].Version, r.Trial.Begun, r.Trial.Fault
	}
	if r.Failure != nil {
		status.Failure = r.Failure.Message
	}
	return status
}
