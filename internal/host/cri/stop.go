package cri

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	runtime "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// StopPods stops every pod that has the labels, giving its containers their grace
// period up to a limit, and with remove deletes it too.
func (c *Client) StopPods(ctx context.Context, labels map[string]string, grace time.Duration, remove bool) error {
	pods, err := c.Pods(ctx, labels)
	if err != nil {
		return err
	}
	var group errgroup.Group
	for _, pod := range pods {
		group.Go(func() error {
			var containers errgroup.Group
			for _, container := range pod.Containers {
				containers.Go(func() error {
					_, err := c.service.StopContainer(ctx, &runtime.StopContainerRequest{ContainerId: container.Id, Timeout: graceOf(container, grace)})
					return err
				})
			}
			// Stopping the sandbox kills what is left.
			_ = containers.Wait()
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

func graceOf(container *runtime.Container, limit time.Duration) int64 {
	seconds, err := strconv.ParseInt(container.Annotations["io.kubernetes.pod.terminationGracePeriod"], 10, 64)
	if err != nil {
		return int64(limit.Seconds())
	}
	return min(seconds, int64(limit.Seconds()))
}
