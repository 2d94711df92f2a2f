package api

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/prometheus/procfs"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Netstat lists the host's TCP and UDP sockets. As on the host, only an administrator sees their
// processes.
func (machineService) Netstat(ctx context.Context, request *machine.NetstatRequest) (*machine.NetstatResponse, error) {
	wanted := request.GetL4Proto()
	if request.GetNetns().GetAllnetns() || len(request.GetNetns().GetNetns()) > 0 {
		return nil, status.Error(codes.Unimplemented, "only the host's sockets are listed; for a pod's, use 'kubectl debug'")
	}
	if !wanted.GetTcp() && !wanted.GetTcp6() && !wanted.GetUdp() && !wanted.GetUdp6() {
		return nil, status.Error(codes.Unimplemented, "only TCP and UDP sockets are listed")
	}

	records, err := fromProc("the sockets", func(proc procfs.FS) ([]*machine.ConnectRecord, error) {
		tcp, err1 := sockets("tcp", wanted.GetTcp(), proc.NetTCP)     //nolint:staticcheck // Netlink would be faster, for a call that is rare.
		tcp6, err2 := sockets("tcp6", wanted.GetTcp6(), proc.NetTCP6) //nolint:staticcheck // Likewise.
		udp, err3 := sockets("udp", wanted.GetUdp(), proc.NetUDP)
		udp6, err4 := sockets("udp6", wanted.GetUdp6(), proc.NetUDP6)
		return slices.Concat(tcp, tcp6, udp, udp6), errors.Join(err1, err2, err3, err4)
	})
	if err != nil {
		return nil, err
	}
	var owners map[string]*machine.ConnectRecord_Process
	if request.GetFeature().GetPid() && isAdmin(ctx) {
		owners = fileOwners()
	}

	reply := &machine.Netstat{}
	for _, record := range records {
		listening := record.Remoteport == 0
		if filter := request.GetFilter(); filter == machine.NetstatRequest_ALL || listening == (filter == machine.NetstatRequest_LISTENING) {
			if owner := owners[fmt.Sprintf("socket:[%d]", record.Inode)]; owner != nil {
				record.Process = owner
			}
			reply.Connectrecord = append(reply.Connectrecord, record)
		}
	}
	return &machine.NetstatResponse{Messages: []*machine.Netstat{reply}}, nil
}

func sockets[T procfs.NetTCP | procfs.NetUDP](protocol string, wanted bool, read func() (T, error)) ([]*machine.ConnectRecord, error) {
	if !wanted {
		return nil, nil
	}
	table, err := read()
	if errors.Is(err, fs.ErrNotExist) {
		// The host has no IPv6.
		return nil, nil
	}
	var records []*machine.ConnectRecord
	for _, s := range procfs.NetIPSocket(table) {
		records = append(records, &machine.ConnectRecord{
			L4Proto: protocol, Localip: s.LocalAddr.String(), Localport: uint32(s.LocalPort), Remoteip: s.RemAddr.String(), Remoteport: uint32(s.RemPort),
			State: machine.ConnectRecord_State(s.St), Txqueue: s.TxQueue, Rxqueue: s.RxQueue, Uid: uint32(s.UID), Inode: s.Inode,
			Process: &machine.ConnectRecord_Process{},
		})
	}
	return records, err
}

// fileOwners maps each open file or socket to a process that has it open. Errors are ignored,
// because processes may exit meanwhile.
func fileOwners() map[string]*machine.ConnectRecord_Process {
	owners := map[string]*machine.ConnectRecord_Process{}
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		name, _ := process.Comm()
		targets, _ := process.FileDescriptorTargets()
		owner := &machine.ConnectRecord_Process{Pid: uint32(process.PID), Name: printable(name)}
		for _, target := range targets {
			owners[target] = owner
		}
	}
	return owners
}
