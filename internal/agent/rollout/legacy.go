package rollout

import (
	"encoding/json"
	"errors"

	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/resources"
)

// legacyRecord is what the first release stored for each program. If it has a rejection,
// the stored config has a harmful change, and the config from before that change is
// lost: only the rendered spec remains. The program keeps that spec until a change to its
// part passes a trial.
type legacyRecord[T any] struct {
	Good *struct {
		Spec T `json:"spec"`
	} `json:"good,omitempty"`
	Trial     json.RawMessage `json:"trial,omitempty"`
	Rejection *struct {
		Cause string `json:"cause"`
	} `json:"rejection,omitempty"`
}

var legacyParts = []Part{Containerd, Etcd, Kubelet, APIServer, ControllerManager, Scheduler}

func legacyEntry[T any](part Part) store.Entry[legacyRecord[T]] {
	return store.Entry[legacyRecord[T]]("rollout-" + part)
}

// LegacySpec returns the spec that a program must run in place of the one rendered from
// the Model, or nil. The caller has resources.LegacySpecInUse among its inputs.
func LegacySpec[T any](r resources.Reader, disk *store.Store, program string) (*T, error) {
	if resources.LegacySpecInUse(program).Get(r) == nil {
		return nil, nil
	}
	legacy, err := legacyEntry[T](Part(program)).Load(disk)
	if legacy == nil || legacy.Good == nil {
		return nil, err
	}
	return &legacy.Good.Spec, nil
}

// legacyRejections returns the cause of each rejection that the first release left.
func legacyRejections(disk *store.Store) (map[Part]string, error) {
	causes := map[Part]string{}
	var errs []error
	for _, part := range legacyParts {
		legacy, err := legacyEntry[json.RawMessage](part).Load(disk)
		if errs = append(errs, err); legacy != nil && legacy.Good != nil && legacy.Rejection != nil {
			causes[part] = legacy.Rejection.Cause
		}
	}
	return causes, errors.Join(errs...)
}
