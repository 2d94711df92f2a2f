package api

import (
	"os"
	"slices"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/prometheus/procfs"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"
)

func TestWhatTheDashboardDereferencesIsThere(t *testing.T) {
	client, ctx, none := startControlPlane(t, Node{}).as(role.Reader), callContext(t), &emptypb.Empty{}

	memory, err := client.Memory(ctx, none)
	require.NoError(t, err)
	assert.Greater(t, memory.Messages[0].Meminfo.Memtotal, memory.Messages[0].Meminfo.Memfree)
	system, err := client.SystemStat(ctx, none)
	require.NoError(t, err)
	assert.Positive(t, system.Messages[0].CpuTotal.User)
	cpus, err := client.CPUInfo(ctx, none)
	require.NoError(t, err)
	assert.Len(t, cpus.Messages[0].CpuInfo, len(system.Messages[0].Cpu))
	links, err := client.NetworkDeviceStats(ctx, none)
	require.NoError(t, err)
	assert.Positive(t, links.Messages[0].Total.RxBytes)
	disks, err := client.DiskStats(ctx, none)
	require.NoError(t, err)
	assert.NotNil(t, disks.Messages[0].Total)
	load, err := client.LoadAvg(ctx, none)
	require.NoError(t, err)
	assert.Len(t, load.Messages, 1)
	speeds, err := client.CPUFreqStats(ctx, none)
	require.NoError(t, err)
	assert.Len(t, speeds.Messages, 1)
}

func TestArgumentsOfAProcessAreOptional(t *testing.T) {
	self, err := procfs.Self()
	require.NoError(t, err)
	full, err := processInfo(self, true)
	require.NoError(t, err)
	assert.Contains(t, full.Args, os.Args[0])
	bare, err := processInfo(self, false)
	require.NoError(t, err)
	assert.Equal(t, []any{os.Getpid(), full.Command, "", ""}, []any{int(bare.Pid), bare.Command, bare.Executable, bare.Args})
}

func TestNetstat(t *testing.T) {
	n := startControlPlane(t, Node{})
	find := func(filter machine.NetstatRequest_Filter) []machine.ConnectRecord_State {
		reply, err := n.as(role.Reader).Netstat(callContext(t), &machine.NetstatRequest{
			Filter: filter, L4Proto: &machine.NetstatRequest_L4Proto{Tcp: true}, Feature: &machine.NetstatRequest_Feature{Pid: true},
		})
		require.NoError(t, err)
		var states []machine.ConnectRecord_State
		for _, record := range reply.Messages[0].Connectrecord {
			if record.Localip == n.ip && int(record.Localport) == n.server.peerPort {
				assert.Zero(t, record.Process.Pid)
				states = append(states, record.State)
			}
		}
		return slices.Compact(states)
	}
	assert.Equal(t, []machine.ConnectRecord_State{machine.ConnectRecord_LISTEN}, find(machine.NetstatRequest_LISTENING))
	assert.Equal(t, []machine.ConnectRecord_State{machine.ConnectRecord_ESTABLISHED}, find(machine.NetstatRequest_CONNECTED))

	_, err := n.as(role.Reader).Netstat(callContext(t), &machine.NetstatRequest{L4Proto: &machine.NetstatRequest_L4Proto{Raw: true}})
	assertCode(t, codes.Unimplemented, err)
}

func TestMountsThatCanHangAreNotMeasured(t *testing.T) {
	root, beside := &mountinfo.Info{Mountpoint: "/", FSType: "ext4"}, &mountinfo.Info{Mountpoint: "/home2", FSType: "xfs"}
	assert.Equal(t, []*mountinfo.Info{root, beside}, measurable([]*mountinfo.Info{
		root, {Mountpoint: "/home", FSType: "ext4"}, {Mountpoint: "/home", FSType: "nfs4"}, {Mountpoint: "/home/tmp", FSType: "tmpfs"},
		{Mountpoint: "/mnt", FSType: "fuse.sshfs"}, beside,
	}))
}
