package resources

import "github.com/cosi-project/runtime/pkg/resource/meta"

// Release says which release of Thole runs. It is in place before any controller starts.
var Release = own[ReleaseStatus]("TholeReleases", meta.NonSensitive,
	[2]string{"Running", "running"}, [2]string{"Previous", "previous"}, [2]string{"Next", "next"}, [2]string{"Failure", "failure"}).ID("agent")

// InstalledRelease is the ID of the installed program.
const InstalledRelease = "installed"

// ReleaseStatus has versions of Thole, and how far an upgrade has come.
type ReleaseStatus struct {
	// ID differs after each upgrade, even to the same version.
	ID      string `yaml:"id"`
	Running string `yaml:"running"`
	// Installed is the program that the host's supervisor starts.
	Installed string `yaml:"installed"`
	// Previous is what a rollback goes to.
	Previous string `yaml:"previous,omitempty"`
	// Next has not passed its trial yet. That begins at the agent's next start, unless OnTrial is set.
	Next       string `yaml:"next,omitempty"`
	Restarting bool   `yaml:"restarting,omitempty"`
	OnTrial    bool   `yaml:"onTrial,omitempty"`
	// Fault is the check that keeps the trial from passing.
	Fault string `yaml:"fault,omitempty"`
	// Failure says why the last upgrade was undone.
	Failure string `yaml:"failure,omitempty"`
	// FailedActor is that upgrade's actor ID, if this agent is the first since.
	FailedActor string `yaml:"-"`
}

// Upgrading reports whether it is not yet decided which release stays.
func (s *ReleaseStatus) Upgrading() bool { return s != nil && (s.Restarting || s.OnTrial) }

// Waiting describes the trial.
func (s *ReleaseStatus) Waiting() string {
	if s.Fault != "" {
		return "the trial of Thole " + s.Next + ": " + s.Fault
	}
	return "the trial of Thole " + s.Next
}
