//go:build vm

// Package wire is the protocol between a test and its VM, over a serial port.
//
// Each message is a line of JSON. A reset can cut a line short, so a message
// also starts with a line break, and a line that is no message is skipped.
package wire

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"iter"
)

// Request asks the guest to run a command.
type Request struct {
	ID    uint64
	Args  []string
	Stdin []byte
}

// Reply says how a command ended. One with no ID says that the guest has booted.
type Reply struct {
	ID             uint64
	Stdout, Stderr []byte
	// Failure is empty if the command exited with status 0.
	Failure string
}

// Send writes a message in one call, which files and sockets do not interleave.
func Send[M Request | Reply](w io.Writer, message M) error {
	text, err := json.Marshal(message)
	if err == nil {
		_, err = fmt.Fprintf(w, "\n%s\n", text)
	}
	return err
}

// Receive yields messages until the stream ends.
func Receive[M Request | Reply](r io.Reader) iter.Seq[M] {
	return func(yield func(M) bool) {
		lines := bufio.NewReader(r)
		for {
			line, err := lines.ReadBytes('\n')
			var message M
			if err != nil || json.Unmarshal(line, &message) == nil && !yield(message) {
				return
			}
		}
	}
}
