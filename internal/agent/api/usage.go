package api

import (
	"context"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
)

func (m machineService) DiskUsage(request *machine.DiskUsageRequest, stream machine.MachineService_DiskUsageServer) error {
	for _, path := range request.GetPaths() {
		if err := m.tree(stream.Context()).usage(stream.Context(), path, request, stream.Send); err != nil {
			return err
		}
	}
	return nil
}

// usage adds up sizes, and reports a folder after its contents. The depth of the
// request, in which the root counts as one, limits only what is shown.
func (t tree) usage(ctx context.Context, root string, request *machine.DiskUsageRequest, send func(*machine.DiskUsageInfo) error) error {
	type sum struct {
		entry
		size int64
	}
	// open are the entries from the root down to the walk's current position.
	var open []sum
	closeTo := func(depth int) error {
		for len(open) > depth {
			last := open[len(open)-1]
			if open = open[:len(open)-1]; len(open) > 0 {
				open[len(open)-1].size += last.size
			}
			if !showsUsage(request, last.entry, last.size) {
				continue
			}
			if err := send(&machine.DiskUsageInfo{Name: printable(last.path), RelativeName: printable(last.relative), Size: last.size, Error: errorText(last.err)}); err != nil {
				return err
			}
		}
		return nil
	}

	err := t.walk(ctx, root, 0, func(e entry) error {
		err := closeTo(e.depth)
		open = append(open, sum{entry: e})
		// Files in /proc use no disk space, whatever size they report.
		if e.info != nil && !within(e.path, "/proc") {
			open[len(open)-1].size = e.info.Size()
		}
		return err
	})
	if err != nil {
		return err
	}
	return closeTo(0)
}

func showsUsage(request *machine.DiskUsageRequest, e entry, size int64) bool {
	switch depth, threshold := int(request.GetRecursionDepth()), request.GetThreshold(); {
	case e.err != nil:
		return true
	case depth > 0 && e.depth >= depth, threshold > 0 && size < threshold, threshold < 0 && size > -threshold:
		return false
	default:
		return request.GetAll() || e.depth == 0 || e.info.IsDir()
	}
}
