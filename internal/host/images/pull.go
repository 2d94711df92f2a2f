package images

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/tholepin/thole/internal/host/pullfault"
)

const (
	progressPeriod = 250 * time.Millisecond
	// configLabel is the label that containerd puts on a manifest once it has read it.
	configLabel = "containerd.io/gc.ref.content.config"
)

// Progress counts the bytes of an image's layers. Total is never zero.
type Progress struct{ Done, Total int64 }

// Has reports whether an image is there.
func (s *Store) Has(ctx context.Context, name string) (bool, error) {
	_, err := s.image(ctx, name)
	if errdefs.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

// Ensure is Pull, unless the image is there.
func (s *Store) Ensure(ctx context.Context, name string, report func(Progress)) error {
	if has, err := s.Has(ctx, name); has || err != nil {
		return err
	}
	return s.Pull(ctx, name, report)
}

// Pull pulls through CRI as the kubelet does, so that the same registry settings
// apply. Until it returns, it calls report a few times a second.
func (s *Store) Pull(ctx context.Context, name string, report func(Progress)) error {
	conn, ok := s.client.Conn().(grpc.ClientConnInterface)
	if !ok {
		return fmt.Errorf("pull image %s: the connection to containerd is not gRPC", name)
	}
	// CRI reports no progress. But it pulls under the caller's lease, so the lease's
	// content shows which layers belong to this pull.
	ctx, release, err := s.client.WithLease(ctx)
	if err != nil {
		return fmt.Errorf("pull image %s: %w", name, err)
	}
	defer release(context.WithoutCancel(ctx)) //nolint:errcheck // The lease expires by itself.

	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watcher.Go(func() { s.watchPull(ctx, report) })

	if _, err := cri.NewImageServiceClient(conn).PullImage(ctx, &cri.PullImageRequest{Image: &cri.ImageSpec{Image: name}}); err != nil {
		return &pullfault.Error{Image: name, Err: err}
	}
	return nil
}

// watchPull reports progress until the context ends. It ignores errors: any that
// matter fail the pull too.
func (s *Store) watchPull(ctx context.Context, report func(Progress)) {
	var layers []oci.Descriptor
	for tick := time.Tick(progressPeriod); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if layers == nil {
			layers = s.leasedLayers(ctx)
		}
		if progress := s.measure(ctx, layers); progress.Total > 0 && ctx.Err() == nil {
			report(progress)
		}
	}
}

// leasedLayers returns the layers of the manifest in the context's lease, once it has one.
func (s *Store) leasedLayers(ctx context.Context) []oci.Descriptor {
	id, _ := leases.FromContext(ctx)
	leased, _ := s.client.LeasesService().ListResources(ctx, leases.Lease{ID: id})
	for _, resource := range leased {
		if resource.Type != "content" {
			continue
		}
		info, err := s.client.ContentStore().Info(ctx, digest.Digest(resource.ID))
		if err != nil || info.Labels[configLabel] == "" {
			continue
		}
		var manifest oci.Manifest
		text, err := content.ReadBlob(ctx, s.client.ContentStore(), oci.Descriptor{Digest: info.Digest, Size: info.Size})
		if err == nil && json.Unmarshal(text, &manifest) == nil {
			return manifest.Layers
		}
	}
	return nil
}

func (s *Store) measure(ctx context.Context, layers []oci.Descriptor) Progress {
	var progress Progress
	arriving, _ := s.client.ContentStore().ListStatuses(ctx)
	for _, layer := range layers {
		progress.Total += layer.Size
		if _, err := s.client.ContentStore().Info(ctx, layer.Digest); err == nil {
			progress.Done += layer.Size
			continue
		}
		for _, download := range arriving {
			if strings.HasSuffix(download.Ref, layer.Digest.String()) {
				progress.Done += min(download.Offset, layer.Size)
			}
		}
	}
	return progress
}
