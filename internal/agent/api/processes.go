package api

import (
	"context"
	"strings"

	"github.com/prometheus/procfs"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/protobuf/types/known/emptypb"
)

// longestArguments truncates each command line, so that the list fits in one gRPC message.
const longestArguments = 8 << 10

// Processes lists the host's processes. Only administrators see command lines, because other users'
// programs run here too, and some take a password as an argument.
func (machineService) Processes(ctx context.Context, _ *emptypb.Empty) (*machine.ProcessesResponse, error) {
	all, err := fromProc("the processes", procfs.FS.AllProcs)
	if err != nil {
		return nil, err
	}
	list, admin := &machine.Process{}, isAdmin(ctx)
	for _, process := range all {
		// A process that has exited meanwhile is left out.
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
		// A kernel thread has no executable and no command line.
		executable, _ := process.Executable()
		words, _ := process.CmdLine()
		// talosctl crashes on arguments that are only white space.
		arguments := strings.TrimSpace(strings.Join(words, " "))
		info.Executable, info.Args = printable(executable), printable(arguments[:min(len(arguments), longestArguments)])
	}
	return info, nil
}
