package api

import (
	"context"

	"github.com/distribution/reference"
	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tholepin/thole/internal/host/images"
	"github.com/tholepin/thole/internal/paths"
)

// withImages opens the node's image store. Talos has two image namespaces; here both are this one
// store.
func withImages(namespace common.ContainerdNamespace, use func(*images.Store) error) error {
	if namespace != common.ContainerdNamespace_NS_CRI && namespace != common.ContainerdNamespace_NS_SYSTEM {
		return status.Errorf(codes.InvalidArgument, "there is no image namespace %s; use cri or system", namespace)
	}
	store, err := images.Connect(paths.ContainerdSocket)
	if err != nil {
		return status.Error(codes.Unavailable, err.Error())
	}
	defer store.Close()
	return use(store)
}

func (machineService) ImageList(request *machine.ImageListRequest, stream machine.MachineService_ImageListServer) error {
	return withImages(request.GetNamespace(), func(store *images.Store) error {
		list, err := store.List(stream.Context())
		if err != nil {
			return status.Error(codes.Unavailable, err.Error())
		}
		for _, image := range list {
			if err := stream.Send(&machine.ImageListResponse{Name: image.Name, Digest: image.Digest, Size: image.Size, CreatedAt: timestamppb.New(image.Created)}); err != nil {
				return err
			}
		}
		return nil
	})
}

// ImagePull keeps containerd's status code, which is NotFound if the registry lacks the image.
func (machineService) ImagePull(ctx context.Context, request *machine.ImagePullRequest) (*machine.ImagePullResponse, error) {
	if _, err := reference.ParseDockerRef(request.GetReference()); err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "parse image name %q: %v", request.GetReference(), err)
	}
	if err := withImages(request.GetNamespace(), func(store *images.Store) error { return store.Ensure(ctx, request.GetReference()) }); err != nil {
		return nil, err
	}
	return &machine.ImagePullResponse{Messages: []*machine.ImagePull{{}}}, nil
}
