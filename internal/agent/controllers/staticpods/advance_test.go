package staticpods

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/stretchr/testify/assert"
	runtime "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/cri"
)

// fakeRuntime has at most one pod, and cannot stop it.
type fakeRuntime struct{ pod atomic.Pointer[cri.Pod] }

func (f *fakeRuntime) run(source, version string) {
	f.pod.Store(&cri.Pod{PodSandbox: &runtime.PodSandbox{
		Metadata: &runtime.PodSandboxMetadata{Uid: "none"}, State: runtime.PodSandboxState_SANDBOX_READY,
		Annotations: map[string]string{sourceAnnotation: source, "version": version},
	}})
}

func (f *fakeRuntime) clear() { f.pod.Store(nil) }

func (f *fakeRuntime) Pods(context.Context, map[string]string) ([]cri.Pod, error) {
	if pod := f.pod.Load(); pod != nil {
		return []cri.Pod{*pod}, nil
	}
	return nil, nil
}

func (*fakeRuntime) StopContainers(context.Context, cri.Pod, time.Duration) error {
	return errors.ErrUnsupported
}

func (*fakeRuntime) StopPods(context.Context, map[string]string, time.Duration, bool) error {
	return errors.ErrUnsupported
}

func TestANewAgentTakesOverOnlyAnOutdatedPod(t *testing.T) {
	wanted := config.Object{"metadata": config.Object{"annotations": config.Object{"version": "2"}}}
	for _, test := range []struct {
		source, version string
		handover        bool
	}{{"http", "1", true}, {"http", "2", false}, {"api", "1", false}, {"file", "1", false}} {
		pods := &fakeRuntime{}
		pods.run(test.source, test.version)
		s := &server{feed: newFeed(""), runtime: pods, handovers: map[string]*handover{}}
		s.beginHandover(t.Context(), k8s.APIServerID, wanted)
		assert.Equal(t, test.handover, s.handovers[k8s.APIServerID] != nil, test)
	}
}
