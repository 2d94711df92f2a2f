package status

import (
	"errors"
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	criapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func TestTimelineListsEachStepOnceInOrder(t *testing.T) {
	stopped, err := cri.New(filepath.Join(t.TempDir(), "absent.sock"))
	require.NoError(t, err)
	defer stopped.Close()
	env := reconciletest.New(t)
	env.Start(Timeline(stopped))
	var want []string
	expectNext := func(steps ...string) {
		t.Helper()
		want = append(want, steps...)
		env.Eventually(func(t *assert.CollectT) {
			var got []string
			for _, moment := range resources.Moments.List(env) {
				got = append(got, moment.Spec.Step)
			}
			assert.Equal(t, want, got)
		})
	}

	resources.BundleTried.Put(env, resources.Milestone{})
	runServices(env, errors.New("starting"), "containerd")
	expectNext("agent started", "containerd started")
	runServices(env, nil, "containerd")
	expectNext("containerd healthy")
	resources.BundleTried.Put(env, resources.Milestone{Note: "bundle.tar"})
	expectNext("images imported")

	// A step stays in the list when its service fails.
	runServices(env, errors.New("refused"), "containerd")
	env.SetNode(testconfig.Node(t, machine.TypeControlPlane))
	expectNext("config loaded")
	resources.APIServerStatus.Put(env, resources.APIServerHealth{Answers: true})
	ownNode.Put(env, k8s.NodeStatusSpec{})
	expectNext("Node registered")
	resources.APIServerStatus.Put(env, resources.APIServerHealth{Ready: true})
	expectNext("API server ready")
	ownNode.Put(env, k8s.NodeStatusSpec{NodeReady: true, PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/24")}})
	expectNext("Node has its pod subnet", "Node Ready")
}

func TestTimelineLeavesOutAdoptedContainers(t *testing.T) {
	started := time.Unix(1000, 0)
	pod := func(name string, created time.Time) cri.Pod {
		return cri.Pod{Containers: []*criapi.Container{{Metadata: &criapi.ContainerMetadata{Name: name}, CreatedAt: created.UnixNano()}}}
	}
	assert.Equal(t, []resources.Moment{{Time: started.Add(time.Second), Step: "coredns container created"}},
		containersCreated([]cri.Pod{pod("kube-proxy", started.Add(-time.Second)), pod("coredns", started.Add(time.Second))}, started))
}
