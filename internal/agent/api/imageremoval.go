package api

import (
	"context"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/host/images"
	"github.com/tholepin/thole/internal/resources"
)

// Remove refuses an image that the node needs, because there may be no registry to get it back from.
func (s imageService) Remove(ctx context.Context, request *machine.ImageServiceRemoveRequest) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, withImages(request.GetContainerd().GetNamespace(), func(store *images.Store) error {
		needs, err := s.imageNeeds(ctx)
		if err != nil {
			return err
		}
		stored, err := store.List(ctx)
		if err != nil {
			return status.Error(codes.Unavailable, err.Error())
		}
		names, err := planRemoval(request.GetImageRef(), stored, needs)
		if err != nil {
			return err
		}
		for _, image := range names {
			if err := store.Remove(ctx, image.Name); err != nil {
				return err
			}
			s.node.Log.Info("removed an image", zap.String("name", image.Name), zap.Bool("pinned", image.Pinned()))
		}
		return nil
	})
}

// imageNeeds describes the images that a node cannot do without.
type imageNeeds struct {
	// reasons says, by full name or ID, what uses an image.
	reasons map[string]string
	// worker is set on a node whose config does not name the cluster's CoreDNS image.
	worker bool
	// changing is set while the node may yet run the images of another config.
	changing bool
}

func (s *Server) imageNeeds(ctx context.Context) (imageNeeds, error) {
	node := resources.Node(s.view)
	if node == nil {
		return imageNeeds{}, status.Error(codes.Unavailable, "this node has no config")
	}
	needs := imageNeeds{
		reasons: map[string]string{}, worker: node.ControlPlane == nil,
		changing: resources.OtherConfigsInUse.Get(s.view) != nil || resources.ConfigInTryMode.Get(s.view) != nil,
	}
	// These pods show what the plan does not: a worker's kube-proxy, and a CNI from a download.
	pods, err := s.pods(ctx)
	for _, pod := range pods {
		for _, container := range pod.Containers {
			if pod.Live() && pod.GetMetadata().GetNamespace() == metav1.NamespaceSystem {
				needs.reasons[container.GetImage().GetImage()] = "pod " + pod.Path() + " uses it"
			}
		}
	}
	plan, _ := node.Plan()
	for _, image := range plan.Images() {
		needs.reasons[fullImageName(image.Name)] = "this node's config uses it"
	}
	return needs, err
}

// reason says why an image must stay, or is empty.
func (n imageNeeds) reason(image images.Image) string {
	switch {
	case n.reasons[image.Name] != "":
		return n.reasons[image.Name]
	case image.Pinned() && n.worker && strings.HasPrefix(image.Name, constants.CoreDNSImage+":"):
		return "it came from a bundle, and CoreDNS may move to this node"
	case image.Pinned() && n.changing:
		return "it came from a bundle, and a config change that has not settled may need it; see 'talosctl get waits'"
	default:
		return ""
	}
}

// planRemoval returns the names to delete. containerd also stores an image under its ID and its
// digest, and frees no space while those remain. So a tag goes alone only if the image has another.
func planRemoval(name string, stored []images.Image, needs imageNeeds) ([]images.Image, error) {
	i := slices.IndexFunc(stored, func(image images.Image) bool { return image.Name == name || image.Name == fullImageName(name) })
	if i < 0 {
		return nil, status.Errorf(codes.NotFound, "remove image %s: this node has no image of that name", name)
	}
	named := stored[i]
	names := slices.DeleteFunc(slices.Clone(stored), func(image images.Image) bool { return image.Digest != named.Digest })
	if isTag(named) && slices.ContainsFunc(names, func(image images.Image) bool { return isTag(image) && image.Name != named.Name }) {
		names = []images.Image{named}
	}
	for _, image := range names {
		if reason := needs.reason(image); reason != "" {
			return nil, status.Errorf(codes.FailedPrecondition, "remove image %s: %s", name, reason)
		}
	}
	return names, nil
}

func isTag(image images.Image) bool { return !strings.Contains(image.Name, "sha256:") }

// fullImageName returns the name under which containerd stores an image.
func fullImageName(name string) string {
	if parsed, err := reference.ParseDockerRef(name); err == nil {
		return parsed.String()
	}
	return name
}
