package api

import (
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"
)

// gRPC's own buffers go from 32 KiB straight to a megabyte, and a stream that is
// not read holds several. The pool can be replaced only before any is in use.
func init() {
	experimental.SetDefaultBufferPool(mem.NewTieredBufferPool(256, 2<<10, 4<<10, 8<<10, 16<<10, 32<<10, 64<<10, 128<<10, 256<<10, 1<<20))
}
