//go:build e2e && long && linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
)

const startedPods, podRounds = 100, 3

func plainPod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{
		Containers: []corev1.Container{{Name: "idle", Image: release.PauseImage}}, Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		TerminationGracePeriodSeconds: new(int64(1)),
	}}
}

// startPods times pods from their creation until all are Ready, and deletes them. On Thole's node,
// nothing of them may be left in the end.
func (c preparedSystem) startPods(ctx context.Context, nodes *cluster) (figures []figure, _ error) {
	client, err := nodes.client(ctx)
	if err := errors.Join(err, nodes.podsReady(ctx)); err != nil {
		return nil, err
	}
	pods := client.CoreV1().Pods(metav1.NamespaceDefault)
	before, err := nodes.podTraces(ctx)
	if err != nil {
		return nil, err
	}
	for round := range podRounds {
		events, err := watchPods(ctx, pods)
		if err != nil {
			return nil, err
		}
		took, err := timed(ctx, func(ctx context.Context) error { return createPods(ctx, pods, round) }, func(ctx context.Context) error { return awaitAll(ctx, events, isReady) })
		if err == nil {
			_, err = timed(ctx, func(ctx context.Context) error {
				return pods.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
			}, func(ctx context.Context) error {
				return awaitAll(ctx, events, func(e watch.Event) bool { return e.Type == watch.Deleted })
			})
		}
		if events.Stop(); err != nil {
			return nil, err
		}
		figures = append(figures, seconds(podStart, took))
	}
	if c.layout().name != tholeName {
		return figures, nil
	}
	// The kubelet collects some of it only once a minute.
	return figures, poll(ctx, "the node to be as before", func(ctx context.Context) error {
		after, err := nodes.podTraces(ctx)
		if left := slices.DeleteFunc(after, func(trace string) bool { return slices.Contains(before, trace) }); len(left) > 0 {
			return fmt.Errorf("%d things are left, such as %s", len(left), left[0])
		}
		return err
	})
}

// watchPods costs the API server less than lists of them all would. It continues the watch when
// the server ends it, as a busy one does.
func watchPods(ctx context.Context, pods corev1client.PodInterface) (watch.Interface, error) {
	now, err := pods.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return watchtools.NewRetryWatcherWithContext(ctx, now.ResourceVersion, &cache.ListWatch{WatchFuncWithContext: pods.Watch})
}

func createPods(ctx context.Context, pods corev1client.PodInterface, round int) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for i := range startedPods {
		group.Go(func() error {
			_, err := pods.Create(ctx, plainPod(fmt.Sprint("pod-", round, "-", i)), metav1.CreateOptions{})
			return err
		})
	}
	return group.Wait()
}

func isReady(event watch.Event) bool {
	return slices.ContainsFunc(event.Object.(*corev1.Pod).Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// awaitAll waits until every pod has had such an event.
func awaitAll(ctx context.Context, events watch.Interface, wanted func(watch.Event) bool) error {
	for done := map[string]bool{}; len(done) < startedPods; {
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for %d more pods: %w", startedPods-len(done), context.Cause(ctx))
		case event := <-events.ResultChan():
			pod, ok := event.Object.(*corev1.Pod)
			if !ok {
				return fmt.Errorf("the watch of the pods has ended: %v", event.Object)
			}
			if wanted(event) {
				done[pod.Name] = true
			}
		}
	}
	return nil
}

// listTraces prints a node's mounts, links, pod addresses and pod cgroups, and the folders that it has for each pod or container.
const listTraces = `cut -d ' ' -f 5 /proc/self/mountinfo; ls /sys/class/net; find /sys/fs/cgroup -type d -path '*/kubepods*/pod*'
ls -d /run/thole/ipam/*/[0-9]* /run/netns/* /var/lib/cni/results/* /var/lib/kubelet/pods/* /var/log/pods/* /var/log/containers/* \
	/run/thole/containerd/*/k8s.io/* /run/thole/containerd/*/sandboxes/* /var/lib/thole/containerd/*/sandboxes/* /var/lib/thole/containerd/*/containers/* \
	/var/lib/thole/containerd/*/snapshots/* || true`

func (c *cluster) podTraces(ctx context.Context) ([]string, error) {
	var out strings.Builder
	err := c.Exec(ctx, c.Nodes()[0].Address, localcluster.Command{Args: []string{"sh", "-c", listTraces}, Stdout: &out})
	return strings.Fields(out.String()), err
}
