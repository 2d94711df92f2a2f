package pool

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/prometheus/procfs"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/doctor"
	"github.com/tholepin/thole/internal/resources"
)

// examinePeriod is how often a free host is checked. It may wait for months, and change meanwhile.
const examinePeriod = 30 * time.Second

// Controller publishes the host's status. checkClean fails if the host has a cluster's data.
func (h *Host) Controller(subject doctor.Subject, checkClean func() error) reconcile.Controller {
	return reconcile.Controller{
		Name:    "pool",
		Inputs:  resources.NodeAnd(),
		Outputs: []resources.Ref{resources.PoolHost},
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			memory, err := memoryBytes()
			if err != nil {
				return fmt.Errorf("read the size of the memory: %w", err)
			}
			status := resources.PoolHostStatus{ProviderID: h.id, CPUs: int32(runtime.NumCPU()), MemoryBytes: memory}
			if node := resources.Node(p); node != nil {
				status.Configured, status.Hostname = true, node.ShortName()
			} else {
				status.Hostname = resources.HostFacts.Get(p).ShortName()
				for _, finding := range doctor.Examine(ctx, subject).Errors() {
					status.Problems = append(status.Problems, finding.Message)
				}
				if err := checkClean(); err != nil {
					status.Problems = append(status.Problems, err.Error())
				}
				p.After(examinePeriod)
			}
			resources.PoolHost.Put(p, status)
			return nil
		},
	}
}

func memoryBytes() (int64, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	info, err := proc.Meminfo()
	if info.MemTotalBytes == nil {
		return 0, err
	}
	return int64(*info.MemTotalBytes), err
}
