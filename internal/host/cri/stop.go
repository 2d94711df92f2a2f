package cri

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	runtime "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// StopPods stops every pod that has the labels. Containers get their own grace period,
// but at most grace. With remove, the pods are also deleted.
func (c *Client) StopPods(ctx context.Context, labels map[string]string, grace time.Duration, remove bool) error {
	pods, err := c.Pods(ctx, labels)
	if err != nil {
		return err
	}
	var group errgroup.Group
	for _, pod := range pods {
		group.Go(func() error {
			// The error is ignored, because stopping the sandbox kills any container that is left.
			_ = c.StopContainers(ctx, pod, grace)
			_, err := c.service.StopPodSandbox(ctx, &runtime.StopPodSandboxRequest{PodSandboxId: pod.Id})
			if err == nil && remove {
				_, err = c.service.RemovePodSandbox(ctx, &runtime.RemovePodSandboxRequest{PodSandboxId: pod.Id})
			}
			if err != nil {
				return fmt.Errorf("stop pod %s: %w", pod.Path(), err)
			}
			return nil
		})
	}
	return group.Wait()
}

// StopContainers stops a pod's containers and leaves its sandbox. containerd sends no
// second signal to a container that is already being stopped.
func (c *Client) StopContainers(ctx context.Context, pod Pod, grace time.Duration) error {
	var group errgroup.Group
	for _, container := range pod.Containers {
		group.Go(func() error {
			_, err := c.service.StopContainer(ctx, &runtime.StopContainerRequest{ContainerId: container.Id, Timeout: gracePeriod(container, grace)})
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("stop the containers of pod %s: %w", pod.Path(), err)
	}
	return nil
}

func gracePeriod(container *runtime.Container, limit time.Duration) int64 {
	seconds, err := strconv.ParseInt(container.Annotations["io.kubernetes.pod.terminationGracePeriod"], 10, 64)
	if err != nil {
		return int64(limit.Seconds())
	}
	return min(seconds, int64(limit.Seconds()))
}
