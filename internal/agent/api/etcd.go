package api

import (
	"context"
	"io"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/resources"
)

// withEtcd calls job with a client of the local etcd member.
func (s *Server) withEtcd(ctx context.Context, action string, job func(*clientv3.Client) error) error {
	node, err := s.controlPlane("etcd")
	if err != nil {
		return err
	}
	client, err := etcdclient.Dial(ctx, node.ControlPlane.Etcd.CA, etcdclient.Local)
	if err != nil {
		return status.Errorf(codes.Unavailable, "%s: %v; see 'talosctl service etcd'", action, err)
	}
	defer client.Close()
	if err := job(client); err != nil {
		return status.Errorf(codes.FailedPrecondition, "%s: %v", action, err)
	}
	return nil
}

// EtcdMemberList works without a quorum, because an operator needs the list to restore one.
func (m machineService) EtcdMemberList(ctx context.Context, request *machine.EtcdMemberListRequest) (*machine.EtcdMemberListResponse, error) {
	node, err := m.controlPlane("etcd")
	if err != nil {
		return nil, err
	}
	ca := node.ControlPlane.Etcd.CA
	members, err := etcdclient.Members(ctx, ca, etcdclient.Local)
	if err != nil && !request.GetQueryLocal() {
		for _, host := range etcdclient.Serving(ctx, ca, resources.ControlPlaneHosts(m.view)) {
			if members, err = etcdclient.Members(ctx, ca, host); err == nil {
				break
			}
		}
	}
	if err != nil {
		return nil, status.Errorf(codes.Unavailable, "list etcd's members: %v", err)
	}

	message := &machine.EtcdMembers{}
	for _, member := range members {
		message.LegacyMembers = append(message.LegacyMembers, member.Name)
		message.Members = append(message.Members, &machine.EtcdMember{
			Id: member.ID, Hostname: member.Name, PeerUrls: member.PeerURLs, ClientUrls: member.ClientURLs, IsLearner: member.IsLearner,
		})
	}
	return &machine.EtcdMemberListResponse{Messages: []*machine.EtcdMembers{message}}, nil
}

func (m machineService) EtcdStatus(ctx context.Context, _ *emptypb.Empty) (*machine.EtcdStatusResponse, error) {
	message := &machine.EtcdStatus{}
	err := m.withEtcd(ctx, "get etcd's status", func(client *clientv3.Client) error {
		own, err := etcdclient.Status(ctx, client)
		if err != nil {
			return err
		}
		message.MemberStatus = &machine.EtcdMemberStatus{
			MemberId: own.Header.MemberId, ProtocolVersion: own.Version, StorageVersion: own.StorageVersion, DbSize: own.DbSize, DbSizeInUse: own.DbSizeInUse,
			Leader: own.Leader, RaftIndex: own.RaftIndex, RaftTerm: own.RaftTerm, RaftAppliedIndex: own.RaftAppliedIndex, Errors: own.Errors, IsLearner: own.IsLearner,
		}
		return nil
	})
	return &machine.EtcdStatusResponse{Messages: []*machine.EtcdStatus{message}}, err
}

func (m machineService) EtcdSnapshot(_ *machine.EtcdSnapshotRequest, stream machine.MachineService_EtcdSnapshotServer) error {
	return m.withEtcd(stream.Context(), "take a snapshot", func(client *clientv3.Client) error {
		snapshot, err := client.SnapshotWithVersion(stream.Context())
		if err != nil {
			return err
		}
		defer snapshot.Snapshot.Close()
		_, err = io.Copy(dataWriter(stream.Send), snapshot.Snapshot)
		return err
	})
}

func (m machineService) EtcdDefragment(ctx context.Context, _ *emptypb.Empty) (*machine.EtcdDefragmentResponse, error) {
	return &machine.EtcdDefragmentResponse{Messages: []*machine.EtcdDefragment{{}}}, m.withEtcd(ctx, "defragment etcd", func(client *clientv3.Client) error {
		_, err := client.Defragment(ctx, client.Endpoints()[0])
		return err
	})
}

func (m machineService) EtcdAlarmList(ctx context.Context, _ *emptypb.Empty) (*machine.EtcdAlarmListResponse, error) {
	message := &machine.EtcdAlarm{}
	err := m.withEtcd(ctx, "list etcd's alarms", func(client *clientv3.Client) error {
		raised, err := client.AlarmList(ctx)
		if err == nil {
			message.MemberAlarms = memberAlarms(raised.Alarms)
		}
		return err
	})
	return &machine.EtcdAlarmListResponse{Messages: []*machine.EtcdAlarm{message}}, err
}

func (m machineService) EtcdAlarmDisarm(ctx context.Context, _ *emptypb.Empty) (*machine.EtcdAlarmDisarmResponse, error) {
	message := &machine.EtcdAlarmDisarm{}
	err := m.withEtcd(ctx, "disarm etcd's alarms", func(client *clientv3.Client) error {
		disarmed, err := client.AlarmDisarm(ctx, &clientv3.AlarmMember{})
		if err == nil {
			message.MemberAlarms = memberAlarms(disarmed.Alarms)
		}
		return err
	})
	return &machine.EtcdAlarmDisarmResponse{Messages: []*machine.EtcdAlarmDisarm{message}}, err
}

// memberAlarms relies on Talos and etcd giving the alarms the same numbers.
func memberAlarms(alarms []*etcdserverpb.AlarmMember) []*machine.EtcdMemberAlarm {
	var converted []*machine.EtcdMemberAlarm
	for _, alarm := range alarms {
		converted = append(converted, &machine.EtcdMemberAlarm{MemberId: alarm.MemberID, Alarm: machine.EtcdMemberAlarm_AlarmType(alarm.Alarm)})
	}
	return converted
}
