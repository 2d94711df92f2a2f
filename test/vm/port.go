//go:build e2e && vm

package vm

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/tholepin/thole/test/vm/wire"
)

var (
	errRebooted = errors.New("the VM has booted again")
	errEnded    = errors.New("QEMU has ended")
)

// port is the test's end of the serial port.
type port struct {
	stream io.ReadWriter
	// booted has a value for each boot that no one has waited for yet.
	booted chan struct{}
	ended  chan struct{}

	mu      sync.Mutex
	lastID  uint64
	pending map[uint64]chan wire.Reply
}

func openPort(stream io.ReadWriter) *port {
	p := &port{stream: stream, booted: make(chan struct{}, 16), ended: make(chan struct{}), pending: map[uint64]chan wire.Reply{}}
	go func() {
		defer close(p.ended)
		for reply := range wire.Receive[wire.Reply](stream) {
			p.deliver(reply)
		}
	}()
	return p
}

func (p *port) deliver(reply wire.Reply) {
	p.mu.Lock()
	defer p.mu.Unlock()

	if caller, ok := p.pending[reply.ID]; ok {
		caller <- reply
		delete(p.pending, reply.ID)
	}
	if reply.ID == 0 {
		for _, caller := range p.pending {
			caller <- wire.Reply{Failure: errRebooted.Error()}
		}
		clear(p.pending)
		p.booted <- struct{}{}
	}
}

func (p *port) call(ctx context.Context, request wire.Request) (wire.Reply, error) {
	answer := make(chan wire.Reply, 1)
	p.mu.Lock()
	p.lastID++
	request.ID, p.pending[p.lastID] = p.lastID, answer
	p.mu.Unlock()

	if err := wire.Send(p.stream, request); err != nil {
		return wire.Reply{}, err
	}
	reply, err := await(ctx, p, answer)
	if reply.Failure != "" {
		err = errors.New(reply.Failure)
	}
	return reply, err
}

func await[T any](ctx context.Context, p *port, values <-chan T) (value T, err error) {
	select {
	case value = <-values:
	case <-p.ended:
		err = errEnded
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	return value, err
}
