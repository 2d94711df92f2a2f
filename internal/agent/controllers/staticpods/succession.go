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
	lookTimeout         = time.Second
	// sourceAnnotation is where the kubelet notes who gave it a pod.
	sourceAnnotation = "kubernetes.io/config.source"
)

// Runtime is what a handover needs of a cri.Client.
type Runtime interface {
	Pods(ctx context.Context, labels map[string]string) ([]cri.Pod, error)
	StopContainers(ctx context.Context, pod cri.Pod, grace time.Duration) error
	StopPods(ctx context.Context, labels map[string]string, grace time.Duration, remove bool) error
}

// beginHandover does so if the kubelet may have another version of the pod: from this
// agent, or, as its sandbox shows, from an earlier one.
func (s *server) beginHandover(ctx context.Context, name string, pod config.Object) {
	if _, listed := s.journal[name]; !listed || s.feed.fetched.Load() == nil {
		if seen, _ := look(ctx, s.runtime, name, pod); !seen.outdated {
			return
		}
	}
	if current := s.handovers[name]; current == nil || current.offered {
		s.handovers[name] = &handover{}
	}
}

// handOver makes a handover's next move, and reports whether the pod may be listed.
func (s *server) handOver(ctx context.Context, p *reconcile.Pass, name string, pod config.Object) bool {
	current, blocked := s.handovers[name], name == k8s.APIServerID && stopsWithEtcd(p)
	if current == nil {
		if !blocked {
			return true
		}
		current = &handover{}
		s.handovers[name] = current
	}
	seen, live := look(ctx, s.runtime, name, pod)
	seen.blocked = blocked
	switch current.next(seen, time.Now()) {
	case stopContainers:
		_, err := p.Go(reconcile.Task{Name: "stop " + name, Key: live.Id, Work: func(ctx context.Context, _ func()) error {
			return s.runtime.StopContainers(ctx, *live, stopLimit)
		}})
		p.Unfinished(err)
		fallthrough
	case withhold:
		p.After(stopPoll)
		p.Unfinished(reconcile.Waiting("the last %s to stop", name))
		return false
	case offer:
		p.After(startPoll)
		return true
	case evict:
		p.Log.Warn("the kubelet has not let go of a static pod", zap.String("id", name))
		// One restart serves all pods that were withdrawn before it.
		if s.restarted.Before(current.heard) {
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

// look also returns the live sandbox, if there is one.
func look(ctx context.Context, containers Runtime, name string, wanted config.Object) (seen sighting, live *cri.Pod) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	// With no answer there is nothing to wait for.
	pods, _ := containers.Pods(ctx, render.ComponentSelector(name))
	for _, pod := range pods {
		// Anyone can give a pod these labels.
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
