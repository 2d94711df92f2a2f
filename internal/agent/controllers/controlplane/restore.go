package controlplane

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	runtime "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
)

const restoreTimeout = 5 * time.Second

// RestoreFromPods rebuilds lost state from the running control plane pods, which would otherwise be
// restarted: the config versions in their annotations, and whether the API server has been ready
// since the boot. Call it before the state is loaded.
func RestoreFromPods(ctx context.Context, disk *store.Store, containers *cri.Client) error {
	if !files.Exists(paths.ContainerdSocket) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, restoreTimeout)
	defer cancel()
	var errs []error
	for name, empty := range map[string]resource.Resource{
		k8s.APIServerID: k8s.NewAPIServerConfig(), k8s.ControllerManagerID: k8s.NewControllerManagerConfig(), k8s.SchedulerID: k8s.NewSchedulerConfig(),
	} {
		if err := restoreComponent(ctx, disk, containers, name, empty); err != nil {
			errs = append(errs, fmt.Errorf("restore the state of %s from its pod: %w", name, err))
		}
	}
	return errors.Join(errs...)
}

func restoreComponent(ctx context.Context, disk *store.Store, containers *cri.Client, name string, empty resource.Resource) error {
	stored, err := disk.Resource(empty.Metadata().Type())
	// The other two pods start only after the API server has been ready, so either one proves that
	// it was.
	markerLost := name != k8s.APIServerID && !files.Exists(servedMarker)
	if err != nil || stored != nil && !markerLost || !files.Exists(render.ComponentDir(name)) {
		return err
	}
	pods, err := containers.Pods(ctx, render.ComponentSelector(name))
	version, running := stampedVersion(pods)
	if !running {
		return err
	}
	if markerLost {
		err = files.Write(servedMarker, nil, files.Private)
	}
	if stored == nil {
		// Each component's controller has the component's name.
		err = errors.Join(err, disk.RestoreVersion(ctx, empty, name, version))
	}
	return err
}

// stampedVersion returns the config version of the running pod that came from the static pod
// server.
func stampedVersion(pods []cri.Pod) (version uint64, running bool) {
	for _, pod := range pods {
		version, err := strconv.ParseUint(pod.Annotations[constants.AnnotationStaticPodConfigVersion], 10, 64)
		// Any pod can have the component's labels, but only the kubelet sets the source annotation.
		if err == nil && version > 0 && pod.State == runtime.PodSandboxState_SANDBOX_READY && pod.Annotations["kubernetes.io/config.source"] == "http" {
			return version, true
		}
	}
	return 0, false
}
