package reconcile

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"go.uber.org/zap"
)

// panicError is a panic that was recovered.
type panicError struct{ value, stack string }

func (e panicError) Error() string { return "panic: " + e.value }

func isPanic(err error) bool {
	_, ok := errors.AsType[panicError](err)
	return ok
}

// Recovering wraps work so that a panic is returned as an error. Passes and tasks are already
// wrapped; a goroutine that one of them starts is not, and must use it.
func Recovering(work func() error) func() error {
	return func() (err error) {
		defer func() {
			if value := recover(); value != nil {
				err = panicError{value: fmt.Sprint(value), stack: string(debug.Stack())}
			}
		}()
		return work()
	}
}

// panicCatcher runs work that is retried, and logs the stack of each new panic once.
type panicCatcher struct {
	log    *zap.Logger
	logged string
}

func (c *panicCatcher) catch(work func() error) error {
	err := Recovering(work)()
	if caught, ok := errors.AsType[panicError](err); ok && caught.value != c.logged {
		c.logged = caught.value
		c.log.Error(caught.Error(), zap.String("stack", caught.stack))
	}
	return err
}

func describePanic(controller string, err error) runtime.DiagnosticSpec {
	return runtime.DiagnosticSpec{
		Message: fmt.Sprintf("the controller %s has failed, and is being retried: %v", controller, err),
		Details: []string{"This is a bug in Thole. Please report it, with the stack from 'talosctl logs machined'."},
	}
}
