package api

import (
	"context"
	"errors"
	"io"

	"github.com/distribution/reference"
	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tholepin/thole/internal/host/images"
	"github.com/tholepin/thole/internal/paths"
)

// imageService implements the ImageService of Talos 1.13. Earlier clients, and every
// "talosctl upgrade-k8s", call ImageList and ImagePull of machineService instead.
type imageService struct {
	machine.UnimplementedImageServiceServer
	*Server
}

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
	return listImages(stream.Context(), request.GetNamespace(), func(image images.Image) error {
		return stream.Send(&machine.ImageListResponse{Name: image.Name, Digest: image.Digest, Size: image.Size, CreatedAt: timestamppb.New(image.Created)})
	})
}

func (imageService) List(request *machine.ImageServiceListRequest, stream machine.ImageService_ListServer) error {
	return listImages(stream.Context(), request.GetContainerd().GetNamespace(), func(image images.Image) error {
		return stream.Send(&machine.ImageServiceListResponse{
			Name: image.Name, Digest: image.Digest, Size: image.Size, CreatedAt: timestamppb.New(image.Created), Labels: image.Labels,
		})
	})
}

func listImages(ctx context.Context, namespace common.ContainerdNamespace, send func(images.Image) error) error {
	return withImages(namespace, func(store *images.Store) error {
		list, err := store.List(ctx)
		if err != nil {
			return status.Error(codes.Unavailable, err.Error())
		}
		for _, image := range list {
			if err := send(image); err != nil {
				return err
			}
		}
		return nil
	})
}

func (machineService) ImagePull(ctx context.Context, request *machine.ImagePullRequest) (*machine.ImagePullResponse, error) {
	if _, err := pullImage(ctx, request.GetNamespace(), request.GetReference(), func(images.Progress) {}); err != nil {
		return nil, err
	}
	return &machine.ImagePullResponse{Messages: []*machine.ImagePull{{}}}, nil
}

func (imageService) Pull(request *machine.ImageServicePullRequest, stream machine.ImageService_PullServer) error {
	name, err := pullImage(stream.Context(), request.GetContainerd().GetNamespace(), request.GetImageRef(), func(now images.Progress) {
		// The store counts all layers together. A client that has gone also ends the pull, so a
		// failed send needs no handling.
		_ = stream.Send(&machine.ImageServicePullResponse{Response: &machine.ImageServicePullResponse_PullProgress{PullProgress: &machine.ImageServicePullProgress{
			LayerId: "all layers", Progress: &machine.ImageServicePullLayerProgress{Offset: now.Done, Total: now.Total},
		}}})
	})
	if err != nil {
		return err
	}
	return stream.Send(&machine.ImageServicePullResponse{Response: &machine.ImageServicePullResponse_Name{Name: name}})
}

// pullImage pulls an image unless it is there, and returns its full name. It keeps containerd's
// status code, which is NotFound if the registry lacks the image.
func pullImage(ctx context.Context, namespace common.ContainerdNamespace, name string, report func(images.Progress)) (string, error) {
	parsed, err := reference.ParseDockerRef(name)
	if err != nil {
		return "", status.Errorf(codes.InvalidArgument, "parse image name %q: %v", name, err)
	}
	return parsed.String(), withImages(namespace, func(store *images.Store) error { return store.Ensure(ctx, name, report) })
}

// Import reads a message with the namespace, and then an archive. The reply has room for the name of
// only the first image.
func (imageService) Import(stream machine.ImageService_ImportServer) error {
	first, err := stream.Recv()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return withImages(first.GetContainerd().GetNamespace(), func(store *images.Store) error {
		names, err := store.Import(stream.Context(), &dataReader{receive: func() (*common.Data, error) {
			next, err := stream.Recv()
			return next.GetImageChunk(), err
		}})
		if err != nil {
			return err
		}
		return stream.SendAndClose(&machine.ImageServiceImportResponse{Name: names[0]})
	})
}

func (imageService) Verify(context.Context, *machine.ImageServiceVerifyRequest) (*machine.ImageServiceVerifyResponse, error) {
	return nil, status.Error(codes.Unimplemented, "Thole does not check the signatures of images")
}
