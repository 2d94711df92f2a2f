package api

import (
	"context"
	"os"
	"strconv"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/api/storage"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

const (
	blockDevices = "/sys/block/"
	sectorSize   = 512
)

type storageService struct {
	storage.UnimplementedStorageServiceServer
}

// Disks lists the block devices. "talosctl reset --reboot" also calls it to detect maintenance
// mode.
func (storageService) Disks(context.Context, *emptypb.Empty) (*storage.DisksResponse, error) {
	devices, err := os.ReadDir(blockDevices)
	if err != nil {
		return nil, status.Errorf(codes.Internal, "list the disks: %v", err)
	}
	list := &storage.Disks{}
	for _, device := range devices {
		// Which attributes a device has depends on its driver, so a missing one is empty.
		attribute := func(name string) string {
			value, _ := os.ReadFile(blockDevices + device.Name() + "/" + name)
			return strings.TrimSpace(string(value))
		}
		if sectors, _ := strconv.ParseUint(attribute("size"), 10, 64); sectors > 0 {
			list.Disks = append(list.Disks, &storage.Disk{
				DeviceName: "/dev/" + device.Name(), Size: sectors * sectorSize, Model: attribute("device/model"), Readonly: attribute("ro") == "1",
			})
		}
	}
	return &storage.DisksResponse{Messages: []*storage.Disks{list}}, nil
}
