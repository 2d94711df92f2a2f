package lifecycle

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/tholepin/thole/internal/resources"
)

// progress passes what a step waits for from the step's task to the controller.
type progress struct {
	mu   sync.Mutex
	text string
	wake func()
}

// begin sets the function that is called at each change.
func (p *progress) begin(wake func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wake = wake
}

func (p *progress) set(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if text != p.text {
		p.text = text
		p.wake()
	}
}

func (p *progress) get() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.text
}

// describe returns what the step has reported, or else its name.
func (p *progress) describe(intent resources.Lifecycle) string {
	return cmp.Or(p.get(), fmt.Sprintf("step %s of the %s", intent.Step, intent.Action))
}
