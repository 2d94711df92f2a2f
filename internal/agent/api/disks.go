package api

import (
	"context"

	"github.com/siderolabs/talos/pkg/machinery/api/storage"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tholepin/thole/internal/host/disks"
)

type storageService struct {
	storage.UnimplementedStorageServiceServer
}

// Disks lists the block devices. "talosctl reset --reboot" and Terraform also call it, with no
// certificate, to detect maintenance mode.
func (storageService) Disks(context.Context, *emptypb.Empty) (*storage.DisksResponse, error) {
	all, err := disks.List()
	if err != nil {
		return nil, status.Error(codes.Internal, err.Error())
	}
	list := &storage.Disks{}
	for _, disk := range all {
		list.Disks = append(list.Disks, &storage.Disk{DeviceName: "/dev/" + disk.Name, Size: disk.Size, Model: disk.Model, Readonly: disk.Readonly})
	}
	return &storage.DisksResponse{Messages: []*storage.Disks{list}}, nil
}
