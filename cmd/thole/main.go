// Thole makes a Linux host a Kubernetes node that is run through the Talos API.
package main

import (
	"os"

	"github.com/tholepin/thole/internal/cli"
)

func main() {
	os.Exit(cli.Run(os.Args[1:]))
}
