package api

import (
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"
)

// Use finer buffer sizes than gRPC's, which jump from 32 KiB to 1 MiB: a stream that is not being
// read keeps several buffers. The pool can be replaced only before it is first used.
func init() {
	experimental.SetDefaultBufferPool(mem.NewTieredBufferPool(256, 2<<10, 4<<10, 8<<10, 16<<10, 32<<10, 64<<10, 128<<10, 256<<10, 1<<20))
}
