// Etcd is the etcd server. It has a main of its own so that the program is
// called etcd, and not after the module's last path element.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() { etcdmain.Main(os.Args) }
