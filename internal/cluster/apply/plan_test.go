package apply

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/cluster/clusterfile"
	"github.com/tholepin/thole/internal/cluster/member"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

// fixture is a healthy cluster that matches its file, until a test changes it.
type fixture struct {
	survey
	objects []kube.Node
	configs map[machine.Type]*config.Config
}

// newFixture has nodes named n1, n2 and so on, the control planes first.
func newFixture(t *testing.T, controlPlanes, workers int) *fixture {
	f := &fixture{configs: map[machine.Type]*config.Config{}}
	for _, role := range []machine.Type{machine.TypeControlPlane, machine.TypeWorker} {
		cfg, findings := config.Load(testconfig.Text(t, role))
		require.NoError(t, findings.Err())
		f.configs[role] = cfg
	}
	for i := 1; i <= controlPlanes+workers; i++ {
		name, address := fmt.Sprint("n", i), netip.AddrFrom4([4]byte{192, 0, 2, byte(i)})
		n := &nodeState{Node: clusterfile.Node{Address: address, Role: machine.TypeWorker}, Observation: member.Observation{Reach: member.Configured, Name: name}, targetName: name}
		if i <= controlPlanes {
			n.Role, n.Etcd, n.APIServerImage = machine.TypeControlPlane, resources.EtcdVoter, f.configs[machine.TypeControlPlane].Model.ControlPlane.APIServer.Image
			f.etcd = append(f.etcd, member.EtcdMember{ID: uint64(i), Name: name, Addresses: []netip.Addr{address}})
		}
		n.current, n.target = f.configs[n.Role], f.configs[n.Role]
		f.nodes, f.objects = append(f.nodes, n), append(f.objects, kube.Node{Name: name, Addresses: []netip.Addr{address}, Ready: true})
	}
	return f
}

func (f *fixture) silence(i int) {
	f.nodes[i].Observation, f.nodes[i].current, f.nodes[i].targetName = member.Observation{Reach: member.Silent, Problem: errors.New("no route")}, nil, ""
}

func (f *fixture) empty(i int) {
	f.nodes[i].Observation, f.nodes[i].current = member.Observation{Reach: member.Empty}, nil
}

func (f *fixture) change(restarts string, which ...int) {
	for _, i := range which {
		f.nodes[i].differs, f.nodes[i].preview = true, member.Preview{Text: "Would restart: " + restarts + "\nConfig diff:\n\n+a"}
	}
}

func (f *fixture) plan(options Options) *Plan {
	f.others = nil
	f.match(f.objects)
	return decide(&f.survey, options)
}

// outline has each node's action, and "!" for a refusal.
func outline(plan *Plan) string {
	var words []string
	for _, n := range plan.Nodes {
		words = append(words, string(n.Action)+strings.Repeat("!", len(n.Refusals)))
	}
	return strings.Join(words, " ") + strings.Repeat(" !", len(plan.Refusals))
}

func TestDecide(t *testing.T) {
	leaving := map[string]string{member.LeavingAnnotation: "true"}
	noCluster := func(f *fixture) {
		f.etcd, f.objects, f.kubernetesErr = nil, nil, errors.New("no control plane answers")
		for i := range f.nodes {
			f.empty(i)
		}
	}
	for name, test := range map[string]struct {
		arrange func(*fixture)
		options Options
		want    string
	}{
		"nothing to do": {func(*fixture) {}, Options{}, "none none none none"},
		"empty hosts":   {noCluster, Options{}, "bootstrap join join join"},
		"cut off before the bootstrap": {func(f *fixture) {
			noCluster(f)
			f.nodes[0].Observation, f.nodes[0].current = member.Observation{Reach: member.Configured, Etcd: resources.EtcdNone}, f.nodes[0].target
		}, Options{}, "bootstrap join join join"},
		"cut off after the bootstrap": {func(f *fixture) {
			noCluster(f)
			f.nodes[1].Observation, f.nodes[1].current = member.Observation{Reach: member.Configured, Etcd: resources.EtcdFounding}, f.nodes[1].target
		}, Options{}, "join join join join"},
		"a silent host may hold the cluster": {func(f *fixture) { noCluster(f); f.silence(2) }, Options{}, "join join unreachable join !"},
		"a recovery onto a running cluster":  {func(*fixture) {}, Options{RecoverFrom: "a"}, "none none none none !"},
		"a deleted Node":                     {func(f *fixture) { f.objects = f.objects[:3] }, Options{}, "none none none join"},
		"no Kubernetes":                      {func(f *fixture) { f.objects, f.kubernetesErr = nil, errors.New("down") }, Options{}, "none none none none"},
		"cut off in a trial":                 {func(f *fixture) { f.nodes[1].Changing = "a" }, Options{}, "none change none none"},
		"cut off after a rollback":           {func(f *fixture) { f.nodes[1].Rejected = []string{"a"} }, Options{}, "none change none none"},
		"another role":                       {func(f *fixture) { f.nodes[2].Role = machine.TypeWorker }, Options{}, "none none change-role none"},
		"cut off in a change of role":        {func(f *fixture) { f.objects[3].Annotations = leaving }, Options{}, "none none none change-role"},
		"one name twice":                     {func(f *fixture) { f.empty(3); f.objects, f.nodes[3].targetName = f.objects[:3], "n1" }, Options{}, "none none none join!"},

		"one member down, and etcd stays":    {func(f *fixture) { f.silence(2); f.change("kube-apiserver", 0, 1) }, Options{}, "change change unreachable none"},
		"one member down, and etcd restarts": {func(f *fixture) { f.silence(2); f.change("etcd, kube-apiserver", 0, 1) }, Options{}, "change! change! unreachable none"},
		"a worker down, and etcd restarts":   {func(f *fixture) { f.silence(3); f.change("etcd", 0, 1, 2) }, Options{}, "change change change unreachable"},

		"a node taken out":                     {func(f *fixture) { f.nodes = f.nodes[:3] }, Options{}, "none none none unlisted"},
		"a Ready node whose API is silent":     {func(f *fixture) { f.nodes = f.nodes[:3] }, Options{Prune: true}, "none none none remove!"},
		"cut off between reset and deletion":   {func(f *fixture) { f.nodes, f.objects[3].Annotations = f.nodes[:3], leaving }, Options{Prune: true}, "none none none remove"},
		"a dead member goes before any change": {func(f *fixture) { f.nodes, f.objects = f.nodes[:2], f.objects[:2]; f.change("etcd", 0) }, Options{Prune: true}, "change none remove"},
	} {
		f := newFixture(t, 3, 1)
		test.arrange(f)
		assert.Equal(t, test.want, outline(f.plan(test.options)), name)
	}

	five := newFixture(t, 5, 0)
	five.silence(4)
	five.change("etcd", 0)
	assert.Equal(t, "change none none none unreachable", outline(five.plan(Options{})))
}

func TestBatches(t *testing.T) {
	f := newFixture(t, 3, 6)
	f.change("kubelet", 0, 1, 3, 4, 5, 6, 7, 8)
	f.nodes[2].Changing = "its trial"
	var order []string
	for _, batch := range batches(f.plan(Options{}).With(Change), 3, (*nodeState).changeHasBegun) {
		var names []string
		for _, n := range batch {
			names = append(names, n.Name)
		}
		order = append(order, strings.Join(names, "+"))
	}
	assert.Equal(t, []string{"n3", "n1", "n2", "n4", "n5+n6+n7", "n8+n9"}, order)
}

func TestUpgradeGoesByTheOldestAPIServer(t *testing.T) {
	f := newFixture(t, 3, 0)
	f.change("kube-apiserver", 0, 1, 2)
	assert.Nil(t, f.plan(Options{}).Upgrade)
	f.nodes[1].APIServerImage, f.nodes[2].APIServerImage = "a/b:v1.31.9", "a/b:v1.31.2"
	assert.Equal(t, &Upgrade{From: "1.31.2", To: release.KubernetesVersion}, f.plan(Options{}).Upgrade)

	assert.Empty(t, checkVersionStep(&Upgrade{From: "1.33.4", To: "1.34.0"}))
	assert.Empty(t, checkVersionStep(&Upgrade{From: "1.34.3", To: "1.34.2"}))
	assert.Contains(t, checkVersionStep(&Upgrade{From: "1.33.4", To: "1.35.0"}), "go to 1.34 first")
	assert.Contains(t, checkVersionStep(&Upgrade{From: "1.34.0", To: "1.33.4"}), "cannot go back")
}

func TestAnotherTholeIsAChangeThatNeedsTheQuorum(t *testing.T) {
	f := newFixture(t, 3, 2)
	for _, n := range f.nodes {
		n.Version, n.Release = "v1.0.0", &resources.ReleaseStatus{}
	}
	f.tholeVersion = "1.0.0"
	assert.False(t, f.plan(Options{}).Changes)
	f.nodes[3].Release.OnTrial = true
	assert.Len(t, f.plan(Options{}).With(UpgradeThole), 1, "an apply was cut off during this trial")

	f.tholeVersion, f.nodes[4].Release = "v1.1.0", nil
	plan := f.plan(Options{})
	assert.Equal(t, &Upgrade{From: "v1.0.0", To: "v1.1.0"}, plan.Nodes[0].Thole)
	assert.Empty(t, plan.Nodes[0].Refusals)
	assert.Equal(t, []string{member.ErrCannotUpgrade.Error()}, plan.Nodes[4].Refusals)

	f.silence(2)
	plan = f.plan(Options{})
	assert.Contains(t, fmt.Sprint(plan.Nodes[0].Refusals), "another Thole may restart etcd")
	assert.Empty(t, plan.Nodes[3].Refusals)
}

func TestAHostOfTheFileIsNeverResetForANodeThatIsNot(t *testing.T) {
	prune := func(f *fixture, answering string) NodePlan {
		f.match(f.objects)
		require.Len(t, f.others, 1)
		f.others[0].identify(member.Observation{Reach: member.Configured, Name: answering})
		return decide(&f.survey, Options{Prune: true}).With(Remove)[0]
	}
	renamed := newFixture(t, 1, 0)
	renamed.objects = append(renamed.objects, kube.Node{Name: "before", Addresses: renamed.objects[0].Addresses, Ready: true})
	removal := prune(renamed, "n1")
	assert.False(t, removal.other.answers)
	assert.Contains(t, removal.Reason, "only this Node is deleted")
	assert.Empty(t, removal.Refusals)

	behindNAT := newFixture(t, 1, 1)
	behindNAT.silence(1)
	behindNAT.nodes[1].Address = netip.MustParseAddr("198.51.100.1")
	assert.Contains(t, fmt.Sprint(prune(behindNAT, "n2").Refusals), "it may be the host that the file has as 198.51.100.1")
}
