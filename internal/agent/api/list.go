package api

import (
	"io/fs"
	"slices"
	"syscall"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/status"
)

var fileTypes = map[machine.ListRequest_Type]fs.FileMode{
	machine.ListRequest_REGULAR: 0, machine.ListRequest_DIRECTORY: fs.ModeDir, machine.ListRequest_SYMLINK: fs.ModeSymlink,
}

// List fails as a whole if the root is missing, because Cluster API takes any entry, even one with
// an error, to mean that the path exists.
func (m machineService) List(request *machine.ListRequest, stream machine.MachineService_ListServer) error {
	depth := 1
	if request.GetRecurse() {
		depth = int(request.GetRecursionDepth())
	}
	return m.tree(stream.Context()).walk(stream.Context(), request.GetRoot(), depth, func(e entry) error {
		if e.err == nil && len(request.GetTypes()) > 0 &&
			!slices.ContainsFunc(request.GetTypes(), func(wanted machine.ListRequest_Type) bool { return fileTypes[wanted] == e.info.Mode().Type() }) {
			return nil
		}
		return stream.Send(fileInfo(e))
	})
}

func fileInfo(e entry) *machine.FileInfo {
	file := &machine.FileInfo{Name: printable(e.path), RelativeName: printable(e.relative), Link: printable(e.link), Error: errorText(e.err)}
	if e.info == nil {
		return file
	}
	file.Size, file.Mode, file.Modified, file.IsDir = e.info.Size(), uint32(e.info.Mode()), e.info.ModTime().Unix(), e.info.IsDir()
	if owner, ok := e.info.Sys().(*syscall.Stat_t); ok {
		file.Uid, file.Gid = owner.Uid, owner.Gid
	}
	return file
}

func errorText(err error) string { return printable(status.Convert(err).Message()) }
