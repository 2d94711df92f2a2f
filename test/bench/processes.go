//go:build e2e && long && linux

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/prometheus/procfs"

	"github.com/tholepin/thole/pkg/localcluster"
)

const (
	mebibytes = "MiB"
	// The prefixes of the figures for one program's share of memory_controlplane, and of ha_cpu.
	memoryPrefix, cpuPrefix = "pss_", "ha_cpu_"

	initProgram  = "init"
	agentProgram = "agent"

	// ticksPerSecond is the unit of CPU time in /proc.
	ticksPerSecond = 100
)

// usage is what all processes of one program use.
type usage struct {
	// These are in MiB.
	pss, rss, private float64
	// cpu is in seconds, and includes children that have ended.
	cpu  float64
	pids []int
}

// programs are a node's, by name.
type programs map[string]usage

func (p programs) pss() (total float64) {
	for _, use := range p {
		total += use.pss
	}
	return total
}

// programsOf measures a node's PID 1 and all its descendants, which include the containers.
func programsOf(node localcluster.Node) (programs, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, fmt.Errorf("list processes: %w", err)
	}
	children := map[int][]int{}
	for _, process := range all {
		if stat, err := process.Stat(); err == nil {
			children[stat.PPID] = append(children[stat.PPID], process.PID)
		}
	}
	found := programs{}
	for queue := []int{node.PID}; len(queue) > 0; queue = append(queue[1:], children[queue[0]]...) {
		err := found.add(queue[0], queue[0] == node.PID)
		if ended := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH); err != nil && !ended {
			return nil, fmt.Errorf("measure process %d: %w", queue[0], err)
		}
	}
	if len(found[agentProgram].pids) != 1 {
		return nil, fmt.Errorf("%s has %d agents", node.Name, len(found[agentProgram].pids))
	}
	return found, nil
}

func (p programs) add(pid int, isInit bool) error {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return err
	}
	args, err := process.CmdLine()
	if err != nil || len(args) == 0 {
		return err // A zombie has no arguments, and no memory.
	}
	stat, statErr := process.Stat()
	pages, pagesErr := process.ProcSMapsRollup()
	if err := errors.Join(statErr, pagesErr); err != nil {
		return err
	}

	name := filepath.Base(args[0])
	if isInit {
		name = initProgram
	} else if len(args) > 1 && args[1] == agentProgram {
		name = agentProgram
	}
	use := p[name]
	use.pss += float64(pages.Pss) / (1 << 20)
	use.rss += float64(pages.Rss) / (1 << 20)
	use.private += float64(pages.PrivateClean+pages.PrivateDirty) / (1 << 20)
	use.cpu += stat.CPUTime() + float64(stat.CUTime+stat.CSTime)/ticksPerSecond
	use.pids = append(use.pids, pid)
	p[name] = use
	return nil
}

// programs measures every node.
func (c *cluster) programs() ([]programs, error) {
	var all []programs
	for _, node := range c.Nodes() {
		found, err := programsOf(node)
		if err != nil {
			return nil, err
		}
		all = append(all, found)
	}
	return all, nil
}

// cpuBetween returns the processor time that all nodes used between two measurements, and each program's share.
func cpuBetween(before, after []programs) []figure {
	shares, total := map[string]float64{}, 0.0
	for i, node := range after {
		for name, use := range node {
			used := use.cpu - before[i][name].cpu
			shares[name] += used
			total += used
		}
	}
	figures := []figure{{"ha_cpu", "s", total}}
	for name, used := range shares {
		figures = append(figures, figure{cpuPrefix + name, "s", used})
	}
	return figures
}

// watchSteal returns a function that reports the steal time since this call: the share of the
// processor time that the machine wanted and its hypervisor withheld.
func watchSteal() func() figure {
	read := func() (stolen, wanted float64) {
		proc, _ := procfs.NewDefaultFS() // Without it no node could have been measured.
		stat, _ := proc.Stat()
		cpu := stat.CPUTotal
		return cpu.Steal, cpu.Steal + cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ
	}
	stolenBefore, wantedBefore := read()
	return func() figure {
		stolen, wanted := read()
		return figure{"stolen", "%", 100 * (stolen - stolenBefore) / max(wanted-wantedBefore, 1)}
	}
}
