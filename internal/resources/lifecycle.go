package resources

import (
	"context"
	"fmt"
	"slices"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/state"
)

// Intent exists while the node reboots, resets or is shut down. It is in place
// before any controller starts.
var Intent = own[Lifecycle]("Intents", meta.NonSensitive, [2]string{"Action", "action"}, [2]string{"Step", "step"}).ID("node")

// Action is a reboot, shutdown or reset of a node.
type Action string

// The actions. Their values are the names that Talos uses for the same operations.
const (
	Reboot   Action = "reboot"
	Shutdown Action = "shutdown"
	Reset    Action = "reset"
)

// Lifecycle is an action, and how far it has got.
type Lifecycle struct {
	Action Action `json:"action" yaml:"action"`
	// Graceful drains the node first, and for a reset leaves etcd.
	Graceful bool `json:"graceful,omitempty" yaml:"graceful,omitempty"`
	// KeepConfig makes a reset remove the node's data but not its config.
	KeepConfig bool `json:"keepConfig,omitempty" yaml:"keepConfig,omitempty"`
	// Purge makes a reset also delete the data that it otherwise keeps.
	Purge bool `json:"purge,omitempty" yaml:"purge,omitempty"`
	// Powercycle makes a reboot restart the host, and not only the node's services.
	Powercycle bool `json:"powercycle,omitempty" yaml:"powercycle,omitempty"`

	// Actor is the ID by which the client that asked for the action finds its events.
	Actor string `json:"actor" yaml:"actor"`
	Boot  string `json:"boot" yaml:"boot"`
	Step  string `json:"step" yaml:"step"`
	// Halted are the services that must not run.
	Halted []string `json:"halted,omitempty" yaml:"halted,omitempty"`
	// Failure is why the action was given up.
	Failure string `json:"-" yaml:"failure,omitempty"`
}

// Validate fails for a stored intent that could not be carried out.
func (l *Lifecycle) Validate() error {
	if !slices.Contains([]Action{Reboot, Shutdown, Reset}, l.Action) || l.Step == "" {
		return fmt.Errorf("there is no action %q with a step %q", l.Action, l.Step)
	}
	return nil
}

// Drain exists while the node's pods are being evicted.
var Drain = own[DrainStatus]("Drains", meta.NonSensitive, [2]string{"Reason", "reason"}).ID("node")

// DrainStatus says which pods a drain waits for, why, and until when.
type DrainStatus struct {
	Reason string `yaml:"reason"`
}

// AnnotationReset is on the Node of a machine that was reset gracefully, until one joins under that name.
const AnnotationReset = "thole.dev/reset"

// Halts reports whether a service must not run.
func (l *Lifecycle) Halts(service string) bool { return l != nil && slices.Contains(l.Halted, service) }

// RestartRequests ask for services to be restarted. A service restarts whenever its
// request changes.
var RestartRequests = own[RestartRequest]("RestartRequests", meta.NonSensitive)

// The restarts that the agent itself requests, of a kubelet that does not replace a
// static pod or has rejected one. A client's request has the service's name as its ID.
var (
	PodHandoverRestart  = RestartRequests.ID("static-pods")
	PodAdmissionRestart = RestartRequests.ID("static-pod-admission")
)

// RestartRequest is one such request.
type RestartRequest struct {
	ID     string `yaml:"id"`
	Reason string `yaml:"reason"`
}

// Replace creates or replaces a resource that no controller owns.
func Replace(ctx context.Context, st state.State, res resource.Resource) error {
	current, exists := View{Source: st}.Lookup(res.Metadata())
	if !exists {
		return st.Create(ctx, res)
	}
	*res.Metadata() = *current.Metadata()
	return st.Update(ctx, res)
}

// Delete removes a resource that no controller owns, if it exists.
func Delete(ctx context.Context, st state.State, ptr resource.Pointer) error {
	if err := st.Destroy(ctx, ptr); !state.IsNotFoundError(err) {
		return err
	}
	return nil
}
