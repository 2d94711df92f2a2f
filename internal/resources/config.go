package resources

import (
	"time"

	"github.com/cosi-project/runtime/pkg/resource/meta"
)

// ConfigEvents are the latest applies and their results since the agent started, in order.
var ConfigEvents = own[ConfigEvent]("ConfigEvents", meta.NonSensitive, [2]string{"Time", "time"}, [2]string{"Outcome", "outcome"}, [2]string{"Message", "message"})

// ConfigEvent is one step in the change of a node's config.
type ConfigEvent struct {
	Time    time.Time     `yaml:"time"`
	Outcome ConfigOutcome `yaml:"outcome"`
	Message string        `yaml:"message"`
}

// ConfigOutcome is the kind of a ConfigEvent.
type ConfigOutcome string

// The outcomes. The first two apply to a whole config, and the rest to one change in it.
const (
	ConfigAccepted ConfigOutcome = "Accepted"
	ConfigRefused  ConfigOutcome = "Refused"
	ChangeStarted  ConfigOutcome = "Started"
	ChangePassed   ConfigOutcome = "Passed"
	// ChangeFailed is followed by ChangeRejected if rolling the change back cures the fault.
	ChangeFailed   ConfigOutcome = "Failed"
	ChangeRejected ConfigOutcome = "Rejected"
)

var (
	// OtherConfigsInUse exists while a part of the node runs, or may roll back to, a
	// config other than the latest accepted one.
	OtherConfigsInUse = milestones.ID("other-configs-in-use")
	// StoredConfigFaults exists while the stored config has something that an apply would refuse.
	StoredConfigFaults = milestones.ID("stored-config-faults")
)

// LegacySpecInUse exists while a program still runs from a spec that Thole's first
// release stored when it rolled that program back.
func LegacySpecInUse(program string) Single[Milestone] {
	return milestones.ID(program + "-legacy-spec")
}
