//go:build vm

// Guest runs a test's commands inside the VM. Its argument is the serial port.
package main

import (
	"bytes"
	"errors"
	"log"
	"os"
	"os/exec"
	"time"

	"github.com/tholepin/thole/test/vm/wire"
)

func main() {
	port, err := os.OpenFile(os.Args[1], os.O_RDWR, 0)
	if err != nil {
		log.Fatal(err)
	}
	send := func(reply wire.Reply) {
		if err := wire.Send(port, reply); err != nil {
			log.Fatal(err)
		}
	}
	send(wire.Reply{})
	for request := range wire.Receive[wire.Request](port) {
		go func() { send(run(request)) }()
	}
}

func run(request wire.Request) wire.Reply {
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(request.Args[0], request.Args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(request.Stdin), &stdout, &stderr
	cmd.WaitDelay = 5 * time.Second // What the command leaves running may hold its outputs open.
	err := cmd.Run()

	reply := wire.Reply{ID: request.ID, Stdout: stdout.Bytes(), Stderr: stderr.Bytes()}
	if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		reply.Failure = err.Error()
	}
	return reply
}
