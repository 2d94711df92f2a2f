package selfupgrade

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/google/uuid"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/resources"
)

// Checks are those that decide the trial of a config's change.
type Checks interface {
	// Passing returns the IDs of those that pass. cordoned leaves out those that a drain would fail.
	Passing(ctx context.Context, cordoned bool) []string
	// FirstFault runs some checks, and describes the first that fails. It returns "" if all pass.
	FirstFault(ctx context.Context, ids []string) string
}

// Upgrader changes the release of a running agent.
type Upgrader struct {
	// Dir has the record, and a folder for each release but the installed one.
	Dir    string
	Checks Checks
	// Unpack puts the programs of a release's image in a new folder.
	Unpack func(ctx context.Context, image, dir string) error
	// Restart restarts the agent, through the installed program.
	Restart func()

	state state.State
	// requests allows one upgrade or rollback to be prepared at a time.
	requests sync.Mutex

	mu     sync.Mutex
	record record
	// restarting is set once this agent is to make way for a trial.
	restarting bool
}

// Seed loads the record, and puts its status in the state. program is the path of this program.
func (u *Upgrader) Seed(ctx context.Context, st state.State, program string) error {
	u.state, u.record = st, newRecord(ownInfo())
	if files.Exists(u.Dir) {
		disk, err := store.Open(u.Dir)
		if err != nil {
			return err
		}
		stored, err := recordEntry.Load(disk)
		if err != nil {
			return err
		} else if stored != nil {
			u.record = *stored
		}
	}
	// If the installed program could not save the record, this one must not pass another's trial.
	if id := u.record.toRun(); u.record.Trial != nil && u.record.Trial.Begun && id != u.idOf(program) {
		u.record = u.record.failed("it is not running")
	}
	status := u.status()
	if failed := u.record.Failure; failed != nil && !failed.Reported {
		status.FailedActor, failed.Reported = failed.Actor, true
		_ = u.save(u.record) // Without it the failure is only reported again.
	}
	return st.Create(ctx, resources.Release.New(status))
}

// idOf returns the ID of the release that a program belongs to.
func (u *Upgrader) idOf(program string) string {
	id := filepath.Base(filepath.Dir(filepath.Dir(program)))
	own, ownErr := os.Stat(program)
	if found, err := os.Stat(programOf(u.Dir, id)); err == nil && ownErr == nil && os.SameFile(own, found) {
		return id
	}
	return installedID
}

func (u *Upgrader) status() resources.ReleaseStatus {
	status := u.record.status()
	status.Restarting = u.restarting
	return status
}

func (u *Upgrader) save(next record) error {
	disk, err := store.Open(u.Dir)
	if err != nil {
		return err
	}
	return recordEntry.Save(disk, next)
}

// change saves and publishes a new record. If restart is set, the controller then restarts the agent.
func (u *Upgrader) change(ctx context.Context, restart bool, edit func(record) record) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	next := edit(u.record)
	if err := u.save(next); err != nil {
		return fmt.Errorf("record the release: %w", err)
	}
	u.record, u.restarting = next, u.restarting || restart
	return resources.Replace(context.WithoutCancel(ctx), u.state, resources.Release.New(u.status()))
}

func (u *Upgrader) current() record {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.record
}

// Upgrade unpacks the release in an image that the node has, and restarts the agent to try it.
// With atReboot it does not restart the agent, and expects the node to be drained. It returns the
// actor ID of the upgrade's events.
func (u *Upgrader) Upgrade(ctx context.Context, image string, atReboot bool) (actor string, err error) {
	u.requests.Lock()
	defer u.requests.Unlock()
	if err := u.CheckIdle(); err != nil {
		return "", err
	}
	id := uuid.NewString()
	defer func() {
		if err != nil {
			err = errors.Join(err, os.RemoveAll(filepath.Join(u.Dir, id)))
		}
	}()
	// Opening the store makes the folder, which only root may enter.
	if _, err := store.Open(u.Dir); err != nil {
		return "", err
	}
	if err := u.Unpack(ctx, image, filepath.Join(u.Dir, id)); err != nil {
		return "", err
	}
	info, err := describe(ctx, programOf(u.Dir, id))
	if err != nil {
		return "", fmt.Errorf("%s: %w", image, err)
	}
	return u.try(ctx, id, info, atReboot)
}

// Rollback ends a trial, or else tries the release that ran before this one.
func (u *Upgrader) Rollback(ctx context.Context) error {
	u.requests.Lock()
	defer u.requests.Unlock()
	r := u.current()
	if r.Trial != nil {
		return u.change(ctx, r.Trial.Begun, func(r record) record {
			if r.Trial == nil {
				return r
			}
			stopWatchdog(r.Trial)
			return r.failed("a rollback was asked for")
		})
	}
	if r.Previous == "" {
		return errors.New("there is no earlier release, as Thole has not been upgraded through the API")
	}
	if err := u.CheckIdle(); err != nil {
		return err
	}
	_, err := u.try(ctx, r.Previous, r.Releases[r.Previous], false)
	return err
}

// CheckIdle refuses to begin while other work could fail the trial, or be failed by it.
func (u *Upgrader) CheckIdle() error {
	view := resources.View{Source: u.state}
	if status := resources.Release.Get(view); status.Upgrading() {
		return errors.New("the trial of another release has not ended; wait for it, or end it with 'talosctl rollback'")
	}
	if intent := resources.Intent.Get(view); intent != nil {
		return fmt.Errorf("a %s is under way", intent.Action)
	}
	for _, wait := range resources.Waits.List(view) {
		if strings.HasSuffix(wait.ID, resources.ConfigChangeSuffix) {
			return fmt.Errorf("a change of the config is under way: %s", wait.Spec.Reason)
		}
	}
	return nil
}

func (u *Upgrader) try(ctx context.Context, id string, info releaseInfo, atReboot bool) (string, error) {
	if info.StateFormat < store.Format {
		return "", fmt.Errorf("the node's state has format %d, and Thole %s reads only up to %d", store.Format, info.Version, info.StateFormat)
	}
	next := trial{Release: id, Actor: uuid.NewString(), Checks: u.Checks.Passing(ctx, atReboot)}
	// A check that was cut short has not passed, and would not be required.
	if err := errors.Join(ctx.Err(), u.CheckIdle()); err != nil {
		return "", err
	}
	return next.Actor, u.change(ctx, !atReboot, func(r record) record { return r.trying(info, next) })
}
