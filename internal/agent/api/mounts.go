package api

import (
	"context"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

// remoteFileSystems are name prefixes of the file systems on which statfs asks a server, and so can
// hang forever.
var remoteFileSystems = strings.Fields("nfs cifs smb ceph fuse autofs 9p afs lustre glusterfs virtiofs")

func (machineService) Mounts(context.Context, *emptypb.Empty) (*machine.MountsResponse, error) {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, status.Errorf(codes.Internal, "read the mounts: %v", err)
	}
	list := &machine.Mounts{}
	for _, mount := range measurable(mounts) {
		var stat unix.Statfs_t
		if unix.Statfs(mount.Mountpoint, &stat) == nil {
			list.Stats = append(list.Stats, &machine.MountStat{
				Filesystem: printable(mount.Source), MountedOn: printable(mount.Mountpoint),
				Size: stat.Blocks * uint64(stat.Bsize), Available: stat.Bavail * uint64(stat.Bsize),
			})
		}
	}
	return &machine.MountsResponse{Messages: []*machine.Mounts{list}}, nil
}

// measurable drops the mounts at or below a remote file system.
func measurable(mounts []*mountinfo.Info) []*mountinfo.Info {
	var remote []string
	for _, mount := range mounts {
		if mount.Mountpoint != "/" && slices.ContainsFunc(remoteFileSystems, func(prefix string) bool { return strings.HasPrefix(mount.FSType, prefix) }) {
			remote = append(remote, mount.Mountpoint)
		}
	}
	return slices.DeleteFunc(mounts, func(mount *mountinfo.Info) bool {
		return slices.ContainsFunc(remote, func(dir string) bool { return within(mount.Mountpoint, dir) })
	})
}
