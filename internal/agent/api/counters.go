package api

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"github.com/prometheus/procfs/blockdevice"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/resources"
)

// The methods in this file are those that "talosctl dashboard" polls.

func (m machineService) Hostname(context.Context, *emptypb.Empty) (*machine.HostnameResponse, error) {
	name := resources.HostFacts.Get(m.view).Hostname
	if node := resources.Node(m.view); node != nil {
		name = node.ShortName()
	}
	return &machine.HostnameResponse{Messages: []*machine.Hostname{{Hostname: name}}}, nil
}

func (machineService) LoadAvg(context.Context, *emptypb.Empty) (*machine.LoadAvgResponse, error) {
	load, err := fromProc("the load", procfs.FS.LoadAvg)
	if err != nil {
		return nil, err
	}
	return &machine.LoadAvgResponse{Messages: []*machine.LoadAvg{{Load1: load.Load1, Load5: load.Load5, Load15: load.Load15}}}, nil
}

func (machineService) SystemStat(context.Context, *emptypb.Empty) (*machine.SystemStatResponse, error) {
	stat, err := fromProc("the kernel's counters", procfs.FS.Stat)
	if err != nil {
		return nil, err
	}
	soft := stat.SoftIRQ
	reply := &machine.SystemStat{
		BootTime: stat.BootTime, CpuTotal: cpuStat(stat.CPUTotal), IrqTotal: stat.IRQTotal, Irq: stat.IRQ, ContextSwitches: stat.ContextSwitches,
		ProcessCreated: stat.ProcessCreated, ProcessRunning: stat.ProcessesRunning, ProcessBlocked: stat.ProcessesBlocked,
		SoftIrqTotal: stat.SoftIRQTotal, SoftIrq: &machine.SoftIRQStat{
			Hi: soft.Hi, Timer: soft.Timer, NetTx: soft.NetTx, NetRx: soft.NetRx, Block: soft.Block, BlockIoPoll: soft.BlockIoPoll,
			Tasklet: soft.Tasklet, Sched: soft.Sched, Hrtimer: soft.Hrtimer, Rcu: soft.Rcu,
		},
	}
	for _, cpu := range slices.Sorted(maps.Keys(stat.CPU)) {
		reply.Cpu = append(reply.Cpu, cpuStat(stat.CPU[cpu]))
	}
	return &machine.SystemStatResponse{Messages: []*machine.SystemStat{reply}}, nil
}

func cpuStat(c procfs.CPUStat) *machine.CPUStat {
	return &machine.CPUStat{
		User: c.User, Nice: c.Nice, System: c.System, Idle: c.Idle, Iowait: c.Iowait, Irq: c.IRQ, SoftIrq: c.SoftIRQ, Steal: c.Steal, Guest: c.Guest, GuestNice: c.GuestNice,
	}
}

func (machineService) CPUInfo(context.Context, *emptypb.Empty) (*machine.CPUInfoResponse, error) {
	cpus, err := fromProc("the processors", procfs.FS.CPUInfo)
	if err != nil {
		return nil, err
	}
	reply := &machine.CPUsInfo{}
	for _, c := range cpus {
		reply.CpuInfo = append(reply.CpuInfo, &machine.CPUInfo{
			Processor: uint32(c.Processor), VendorId: c.VendorID, CpuFamily: c.CPUFamily, Model: c.Model, ModelName: c.ModelName, Stepping: c.Stepping,
			Microcode: c.Microcode, CpuMhz: c.CPUMHz, CacheSize: c.CacheSize, PhysicalId: c.PhysicalID, Siblings: uint32(c.Siblings), CoreId: c.CoreID,
			CpuCores: uint32(c.CPUCores), ApicId: c.APICID, InitialApicId: c.InitialAPICID, Fpu: c.FPU, FpuException: c.FPUException,
			CpuIdLevel: uint32(c.CPUIDLevel), Wp: c.WP, Flags: c.Flags, Bugs: c.Bugs, BogoMips: c.BogoMips, ClFlushSize: uint32(c.CLFlushSize),
			CacheAlignment: uint32(c.CacheAlignment), AddressSizes: c.AddressSizes, PowerManagement: c.PowerManagement,
		})
	}
	return &machine.CPUInfoResponse{Messages: []*machine.CPUsInfo{reply}}, nil
}

// CPUFreqStats is empty on most virtual machines, and clients then use CPUInfo.
func (machineService) CPUFreqStats(context.Context, *emptypb.Empty) (*machine.CPUFreqStatsResponse, error) {
	reply := &machine.CPUsFreqStats{}
	dirs, _ := filepath.Glob("/sys/devices/system/cpu/cpu[0-9]*/cpufreq") // The pattern is valid.
	for _, dir := range dirs {
		text := func(name string) string {
			content, _ := os.ReadFile(dir + "/scaling_" + name)
			return strings.TrimSpace(string(content))
		}
		kHz := func(name string) uint64 {
			value, _ := strconv.ParseUint(text(name+"_freq"), 10, 64)
			return value
		}
		reply.CpuFreqStats = append(reply.CpuFreqStats, &machine.CPUFreqStats{
			CurrentFrequency: kHz("cur"), MinimumFrequency: kHz("min"), MaximumFrequency: kHz("max"), Governor: text("governor"),
		})
	}
	return &machine.CPUFreqStatsResponse{Messages: []*machine.CPUsFreqStats{reply}}, nil
}

func (machineService) NetworkDeviceStats(context.Context, *emptypb.Empty) (*machine.NetworkDeviceStatsResponse, error) {
	links, err := fromProc("the links' counters", procfs.FS.NetDev)
	if err != nil {
		return nil, err
	}
	reply := &machine.NetworkDeviceStats{Total: netDev(links.Total())}
	for _, name := range slices.Sorted(maps.Keys(links)) {
		reply.Devices = append(reply.Devices, netDev(links[name]))
	}
	return &machine.NetworkDeviceStatsResponse{Messages: []*machine.NetworkDeviceStats{reply}}, nil
}

func netDev(l procfs.NetDevLine) *machine.NetDev {
	return &machine.NetDev{
		Name: printable(l.Name), RxBytes: l.RxBytes, RxPackets: l.RxPackets, RxErrors: l.RxErrors, RxDropped: l.RxDropped, RxFifo: l.RxFIFO, RxFrame: l.RxFrame,
		RxCompressed: l.RxCompressed, RxMulticast: l.RxMulticast, TxBytes: l.TxBytes, TxPackets: l.TxPackets, TxErrors: l.TxErrors, TxDropped: l.TxDropped,
		TxFifo: l.TxFIFO, TxCollisions: l.TxCollisions, TxCarrier: l.TxCarrier, TxCompressed: l.TxCompressed,
	}
}

func (machineService) DiskStats(context.Context, *emptypb.Empty) (*machine.DiskStatsResponse, error) {
	var disks []blockdevice.Diskstats
	source, err := blockdevice.NewDefaultFS()
	if err == nil {
		disks, err = source.ProcDiskstats()
	}
	if err != nil {
		return nil, status.Errorf(codes.Internal, "read the disks' counters: %v", err)
	}

	reply := &machine.DiskStats{Total: &machine.DiskStat{}}
	for _, disk := range disks {
		reply.Devices = append(reply.Devices, addDisk(&machine.DiskStat{Name: disk.DeviceName}, disk.IOStats))
		// Total only real devices: partitions and volumes would count the same I/O again.
		if files.Exists(fmt.Sprintf("/sys/dev/block/%d:%d/device", disk.MajorNumber, disk.MinorNumber)) {
			addDisk(reply.Total, disk.IOStats)
		}
	}
	return &machine.DiskStatsResponse{Messages: []*machine.DiskStats{reply}}, nil
}

func addDisk(sum *machine.DiskStat, io blockdevice.IOStats) *machine.DiskStat {
	for counter, more := range map[*uint64]uint64{
		&sum.ReadCompleted: io.ReadIOs, &sum.ReadMerged: io.ReadMerges, &sum.ReadSectors: io.ReadSectors, &sum.ReadTimeMs: io.ReadTicks,
		&sum.WriteCompleted: io.WriteIOs, &sum.WriteMerged: io.WriteMerges, &sum.WriteSectors: io.WriteSectors, &sum.WriteTimeMs: io.WriteTicks,
		&sum.IoInProgress: io.IOsInProgress, &sum.IoTimeMs: io.IOsTotalTicks, &sum.IoTimeWeightedMs: io.WeightedIOTicks,
		&sum.DiscardCompleted: io.DiscardIOs, &sum.DiscardMerged: io.DiscardMerges, &sum.DiscardSectors: io.DiscardSectors, &sum.DiscardTimeMs: io.DiscardTicks,
	} {
		*counter += more
	}
	return sum
}
