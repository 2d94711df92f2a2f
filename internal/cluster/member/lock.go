package member

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/applylock"
)

// Lock keeps other applies off a node until the context ends. It fails only if another holder has
// the lock: a node that does not answer, or is too old to have a lock, is locked as soon as it can be.
// If another holder has taken it by then, Lock calls taken.
func (n Node) Lock(ctx context.Context, reach Reach, holder string, taken func(error)) error {
	lost, err := n.tryLock(ctx, reach, holder)
	if err != nil {
		return err
	}
	go func() {
		for lost(); ctx.Err() == nil; lost() {
			reach, _ := n.Probe(ctx)
			if lost, err = n.tryLock(ctx, reach, holder); err != nil {
				taken(err)
				return
			}
		}
	}()
	return nil
}

// tryLock returns a function that blocks while the lock is held, or for a moment if it could not be had.
func (n Node) tryLock(ctx context.Context, reach Reach, holder string) (lost func(), err error) {
	pause := func() {
		select {
		case <-ctx.Done():
		case <-time.After(pollPeriod):
		}
	}
	if reach != Configured && reach != Empty {
		return pause, nil
	}
	c, err := n.dial(reach == Empty)
	if err != nil {
		return pause, nil // Only another holder is an error.
	}
	streamEnded, err := applylock.Hold(ctx, c, holder)
	if err == nil {
		return func() { streamEnded(); c.Close() }, nil
	}
	c.Close()
	if status.Code(err) == codes.Aborted {
		return nil, fmt.Errorf("lock %s: %w; wait until it has ended", n.Address, callError{status.Convert(err)})
	}
	return pause, nil
}
