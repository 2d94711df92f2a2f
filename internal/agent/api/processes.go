package api

import (
	"context"
	"strings"

	"github.com/prometheus/procfs"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/protobuf/types/known/emptypb"
)

// longestArguments keeps a host with long command lines within the size of a reply.
const longestArguments = 8 << 10

// Processes gives command lines to administrators only: other people's programs
// run here too, and some take a password as an argument.
func (machineService) Processes(ctx context.Context, _ *emptypb.Empty) (*machine.ProcessesResponse, error) {
	all, err := fromProc("the processes", procfs.FS.AllProcs)
	if err != nil {
		return nil, err
	}
	list, admin := &machine.Process{}, isAdmin(ctx)
	for _, process := range all {
		// One that has ended meanwhile is left out.
		if info, err := processInfo(process, admin); err == nil {
			list.Processes = append(list.Processes, info)
		}
	}
	return &machine.ProcessesResponse{Messages: []*machine.Process{list}}, nil
}

func processInfo(process procfs.Proc, withArguments bool) (*machine.ProcessInfo, error) {
	stat, err := process.Stat()
	if err != nil {
		return nil, err
	}
	info := &machine.ProcessInfo{
		Pid: int32(stat.PID), Ppid: int32(stat.PPID), State: stat.State, Threads: int32(stat.NumThreads), CpuTime: stat.CPUTime(),
		VirtualMemory: uint64(stat.VirtualMemory()), ResidentMemory: uint64(stat.ResidentMemory()), Command: printable(stat.Comm),
	}
	if withArguments {
		// A thread of the kernel has neither.
		executable, _ := process.Executable()
		words, _ := process.CmdLine()
		// The client crashes on arguments that are only blanks.
		arguments := strings.TrimSpace(strings.Join(words, " "))
		info.Executable, info.Args = printable(executable), printable(arguments[:min(len(arguments), longestArguments)])
	}
	return info, nil
}
