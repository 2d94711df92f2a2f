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

// RestoreFromPods derives lost state from the control plane's running pods, which
// would otherwise restart: the versions that are stamped on them, and whether the
// API server has served since the boot. It must come before the state is loaded.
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
	// The other two pods run only once the API server has served.
	markLost := name != k8s.APIServerID && !files.Exists(servedMark)
	if err != nil || stored != nil && !markLost || !files.Exists(render.ComponentDir(name)) {
		return err
	}
	pods, err := containers.Pods(ctx, render.ComponentSelector(name))
	version, running := stampedVersion(pods)
	if !running {
		return err
	}
	if markLost {
		err = files.Write(servedMark, nil, files.Private)
	}
	if stored == nil {
		// Each component's controller has the component's name.
		err = errors.Join(err, disk.RestoreVersion(ctx, empty, name, version))
	}
	return err
}

// stampedVersion returns the version on the live pod that the static pod server gave the kubelet.
func stampedVersion(pods []cri.Pod) (version uint64, running bool) {
	for _, pod := range pods {
		version, err := strconv.ParseUint(pod.Annotations[constants.AnnotationStaticPodConfigVersion], 10, 64)
		// Any pod can have the component's labels, but the kubelet sets the source.
		if err == nil && version > 0 && pod.State == runtime.PodSandboxState_SANDBOX_READY && pod.Annotations["kubernetes.io/config.source"] == "http" {
			return version, true
		}
	}
	return 0, false
}
