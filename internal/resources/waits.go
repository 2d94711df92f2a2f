package resources

import (
	"strings"

	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
)

// Waits has one resource for each controller that cannot finish its work. IDs
// sort in the order in which controllers depend on each other, so the root
// cause comes first.
var Waits = own[Wait]("Waits", meta.NonSensitive, [2]string{"Failing", "failing"}, [2]string{"Reason", "reason"})

// Wait says why a controller is not done.
type Wait struct {
	Reason string `yaml:"reason"`
	// Failing is true for an error that is being retried, and false for a normal wait.
	Failing bool `yaml:"failing"`
	// Service is the service whose log says more, if there is one.
	Service string `yaml:"service,omitempty"`
}

// Diagnose publishes a persistent fault as a Diagnostic, which fails the cluster's
// health checks.
func Diagnose(w Writer, id, message string, cause error) {
	details := strings.Split(cause.Error(), "\n")
	Diagnostics.ID(id).Put(w, runtime.DiagnosticSpec{Message: message + ": " + details[0], Details: details[1:]})
}

// The ID suffixes that the health checks recognize.
const (
	// ConfigChangeSuffix marks the Wait of a node while a change of its config is pending or on trial.
	ConfigChangeSuffix = "-config-change"
	// ChangeRejectedSuffix marks the Diagnostic of a change that was refused or rolled back.
	ChangeRejectedSuffix = "-change-rejected"
	// EtcdSnapshotsSuffix marks the Wait of the controller that takes the snapshots of etcd.
	EtcdSnapshotsSuffix = "-etcd-snapshots"
	// PanicSuffix marks the Diagnostic of a controller that panics.
	PanicSuffix = "-panicked"
	// DamagedStateSuffix marks the Diagnostic of a state file that was set aside. It does
	// not fail the health checks, as it reports a past event.
	DamagedStateSuffix = "-state-damaged"
)
