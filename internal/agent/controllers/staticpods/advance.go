package staticpods

import (
	"context"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	runtime "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
)

const (
	stopPoll, startPoll = 100 * time.Millisecond, time.Second
	observeTimeout      = time.Second
	// sourceAnnotation is where the kubelet records a pod's source: "api", "file" or "http".
	sourceAnnotation = "kubernetes.io/config.source"
)

// Runtime is what a handover needs of a cri.Client.
type Runtime interface {
	Pods(ctx context.Context, labels map[string]string) ([]cri.Pod, error)
	StopContainers(ctx context.Context, pod cri.Pod, grace time.Duration) error
	StopPods(ctx context.Context, labels map[string]string, grace time.Duration, remove bool) error
}

// beginHandover starts a handover if the kubelet may have another version of the pod: one that this
// agent served, or one whose sandbox an earlier agent left running.
func (s *server) beginHandover(ctx context.Context, name string, pod config.Object) {
	if _, listed := s.versionLog[name]; !listed || s.feed.fetched.Load() == nil {
		if seen, _ := observePod(ctx, s.runtime, name, pod); !seen.outdated {
			return
		}
	}
	if current := s.handovers[name]; current == nil || current.listed {
		s.handovers[name] = &handover{}
	}
}

// advanceHandover performs a handover's next action, and reports whether the pod may be listed.
func (s *server) advanceHandover(ctx context.Context, p *reconcile.Pass, name string, pod config.Object) bool {
	current, blocked := s.handovers[name], name == k8s.APIServerID && stopsWithEtcd(p)
	if current == nil {
		if !blocked {
			return true
		}
		current = &handover{}
		s.handovers[name] = current
	}
	seen, live := observePod(ctx, s.runtime, name, pod)
	seen.blocked = blocked
	switch current.next(seen, time.Now()) {
	case stopContainers:
		_, err := p.Go(reconcile.Task{Name: "stop " + name, Key: live.Id, Work: func(ctx context.Context, _ func()) error {
			return s.runtime.StopContainers(ctx, *live, stopLimit)
		}})
		p.Unfinished(err)
		fallthrough
	case omitPod:
		p.After(stopPoll)
		p.Unfinished(reconcile.Waiting("the previous %s to stop", name))
		return false
	case listPod:
		p.After(startPoll)
		return true
	case restartKubelet:
		p.Log.Warn("the kubelet is stuck replacing a static pod", zap.String("id", name))
		// One restart is enough for all pods that were unlisted before it.
		if s.restarted.Before(current.fetchedAt) {
			s.restarted = time.Now()
		}
		if live != nil {
			ctx, cancel := context.WithTimeout(ctx, cleanUpTime)
			defer cancel()
			p.Unfinished(s.runtime.StopPods(ctx, map[string]string{"io.kubernetes.pod.uid": live.GetMetadata().GetUid()}, 0, false))
		}
	case finish:
	}
	delete(s.handovers, name)
	return true
}

// observePod returns the state of a component's pod, and its live sandbox if there is one.
func observePod(ctx context.Context, containers Runtime, name string, wanted config.Object) (seen podState, live *cri.Pod) {
	ctx, cancel := context.WithTimeout(ctx, observeTimeout)
	defer cancel()
	// If containerd does not answer, treat the pod as gone: there is nothing to wait for.
	pods, _ := containers.Pods(ctx, render.ComponentSelector(name))
	for _, pod := range pods {
		// Any pod can have the component's labels, so check its source too.
		if pod.Annotations[sourceAnnotation] != "http" {
			continue
		}
		seen.remains = seen.remains || files.Exists(paths.KubeletData+"/pods/"+pod.GetMetadata().GetUid())
		if pod.State == runtime.PodSandboxState_SANDBOX_READY {
			annotations, _, _ := unstructured.NestedStringMap(wanted, "metadata", "annotations")
			live, seen.live = &pod, true
			seen.outdated = !labels.SelectorFromValidatedSet(annotations).Matches(labels.Set(pod.Annotations))
			seen.running = slices.ContainsFunc(pod.Containers, func(container *runtime.Container) bool {
				return container.State == runtime.ContainerState_CONTAINER_RUNNING
			})
		}
	}
	return seen, live
}
