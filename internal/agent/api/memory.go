package api

import (
	"context"

	"github.com/prometheus/procfs"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

// fromProc reads a file of /proc, and converts a failure to a gRPC status.
func fromProc[T any](what string, read func(procfs.FS) (T, error)) (table T, err error) {
	proc, err := procfs.NewDefaultFS()
	if err == nil {
		table, err = read(proc)
	}
	if err != nil {
		return table, status.Errorf(codes.Internal, "read %s: %v", what, err)
	}
	return table, nil
}

func (machineService) Memory(context.Context, *emptypb.Empty) (*machine.MemoryResponse, error) {
	i, err := fromProc("the memory counters", procfs.FS.Meminfo)
	if err != nil {
		return nil, err
	}
	// Which counters there are depends on how the kernel was built.
	kib := func(counter *uint64) uint64 {
		if counter == nil {
			return 0
		}
		return *counter
	}
	return &machine.MemoryResponse{Messages: []*machine.Memory{{Meminfo: &machine.MemInfo{
		Memtotal: kib(i.MemTotal), Memfree: kib(i.MemFree), Memavailable: kib(i.MemAvailable), Buffers: kib(i.Buffers),
		Cached: kib(i.Cached), Swapcached: kib(i.SwapCached), Active: kib(i.Active), Inactive: kib(i.Inactive),
		Activeanon: kib(i.ActiveAnon), Inactiveanon: kib(i.InactiveAnon), Activefile: kib(i.ActiveFile), Inactivefile: kib(i.InactiveFile),
		Unevictable: kib(i.Unevictable), Mlocked: kib(i.Mlocked), Swaptotal: kib(i.SwapTotal), Swapfree: kib(i.SwapFree),
		Dirty: kib(i.Dirty), Writeback: kib(i.Writeback), Anonpages: kib(i.AnonPages), Mapped: kib(i.Mapped),
		Shmem: kib(i.Shmem), Slab: kib(i.Slab), Sreclaimable: kib(i.SReclaimable), Sunreclaim: kib(i.SUnreclaim),
		Kernelstack: kib(i.KernelStack), Pagetables: kib(i.PageTables), Nfsunstable: kib(i.NFSUnstable), Bounce: kib(i.Bounce),
		Writebacktmp: kib(i.WritebackTmp), Commitlimit: kib(i.CommitLimit), Committedas: kib(i.CommittedAS), Vmalloctotal: kib(i.VmallocTotal),
		Vmallocused: kib(i.VmallocUsed), Vmallocchunk: kib(i.VmallocChunk), Hardwarecorrupted: kib(i.HardwareCorrupted), Anonhugepages: kib(i.AnonHugePages),
		Shmemhugepages: kib(i.ShmemHugePages), Shmempmdmapped: kib(i.ShmemPmdMapped), Cmatotal: kib(i.CmaTotal), Cmafree: kib(i.CmaFree),
		Hugepagestotal: kib(i.HugePagesTotal), Hugepagesfree: kib(i.HugePagesFree), Hugepagesrsvd: kib(i.HugePagesRsvd), Hugepagessurp: kib(i.HugePagesSurp),
		Hugepagesize: kib(i.Hugepagesize), Directmap4K: kib(i.DirectMap4k), Directmap2M: kib(i.DirectMap2M), Directmap1G: kib(i.DirectMap1G),
	}}}}, nil
}
